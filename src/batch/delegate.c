#include "batch/delegate.h"

#include "detach/detach.h"
#include "job/say.h"

static int add_tasks(struct batch *batch, const char *run, struct arguments *arguments)
{
    arguments_add(arguments, "--");
    if (batch->source.is_grid) {
        for (char **operand = batch->options->operands; *operand; operand++)
            arguments_add(arguments, "%s", *operand);
        return arguments->failed ? complain("out of memory") : 0;
    }
    arguments_add(arguments, "%s/" LIST_PREFIX "XXXXXX", run);
    if (arguments->failed)
        return complain("out of memory");
    auto_close int fd = mkostemp(arguments->items[arguments->count - 1], O_CLOEXEC);
    if (fd < 0)
        return complain("cannot write in %s: %m", run);
    int status = source_copy(&batch->source, fd);
    return status || fsync(fd) == 0 ? status : complain("cannot write in %s: %m", run);
}

static void add_option(const char *name, const char *value, void *arguments)
{
    arguments_add(arguments, "--%s%s%s", name, *value ? "=" : "", value);
}

int batch_delegate(struct batch *batch, struct arguments *arguments)
{
    const struct batch_options *options = batch->options;
    auto_free char *run = realpath(batch->logs.path, NULL);
    if (!run)
        return complain("cannot find %s: %m", batch->logs.path);
    request_write(&options->request, add_option, arguments);
    if (options->request.parent)
        arguments_add(arguments, "--in=%s", id_text(options->request.parent).text);
    if (options->jobs)
        arguments_add(arguments, "--jobs=%d", options->jobs);
    if (options->shell)
        arguments_add(arguments, "--shell=%s", options->shell);
    if (options->kills_leftovers)
        arguments_add(arguments, "--kill-leftovers");
    if (options->is_quiet)
        arguments_add(arguments, "--quiet");
    arguments_add(arguments, "--retries=%d", options->retries);
    arguments_add(arguments, options->retries_failed ? "--retry-failed" : "--resume");
    arguments_add(arguments, "--logs=%s", run);
    close_fd(&batch->logs.lock);
    return add_tasks(batch, run, arguments);
}

int batch_detach(struct batch *batch)
{
    const struct batch_options *options = batch->options;
    auto_arguments struct arguments arguments = {0};
    arguments_add(&arguments, "batch");
    if (options->uses_slurm)
        arguments_add(&arguments, "--slurm");
    else
        arguments_add(&arguments, "--part=%d/%d", batch->part.index + 1, batch->part.count);
    if (options->elements)
        arguments_add(&arguments, "--array=%d", options->elements);
    for (char *const *value = options->sbatch; *value; value++)
        arguments_add(&arguments, "--sbatch=%s", *value);
    int status = batch_delegate(batch, &arguments);
    return status ? status
                  : detach(&(struct detach_options){.argv = arguments.items,
                                                    .label = options->request.label});
}
