#include "hook/python.h"

#include "base/arguments.h"

#include <dlfcn.h>

/* Calls of Python's stable ABI, in which every object is an opaque pointer. */
static struct {
    int (*is_initialized)(void);
    int (*add_pending_call)(int (*call)(void *), void *argument);
    void *(*import_module)(const char *name);
    void *(*get_attribute)(void *object, const char *name);
    void *(*decode)(const char *text);
    int (*set_item)(void *mapping, const char *key, void *value);
    void *(*call_method)(void *object, const char *name, const char *format, ...);
    void (*release)(void *object);
    void (*clear_error)(void);
} python;

static bool find_python(void)
{
    static const char *const names[] = {"Py_IsInitialized",
                                        "Py_AddPendingCall",
                                        "PyImport_ImportModule",
                                        "PyObject_GetAttrString",
                                        "PyUnicode_DecodeFSDefault",
                                        "PyMapping_SetItemString",
                                        "PyObject_CallMethod",
                                        "Py_DecRef",
                                        "PyErr_Clear"};
    void *functions[LENGTH(names)];
    _Static_assert(sizeof functions == sizeof python, "a name for each call");
    for (int i = 0; i < LENGTH(names); i++)
        if (!(functions[i] = dlsym(RTLD_DEFAULT, names[i])))
            return false;
    memcpy(&python, functions, sizeof python);
    return python.is_initialized();
}

/* Runs in Python's main thread, which holds the GIL. */
static int refresh(void *argument)
{
    auto_free char **items = argument;
    void *os = python.import_module("os"),
         *mapping = os ? python.get_attribute(os, "environ") : NULL;
    for (char **item = items; mapping && *item; item++) {
        (*item)[strcspn(*item, "=")] = '\0';
        void *value = getenv(*item) ? python.decode(getenv(*item)) : NULL;
        if (value)
            python.set_item(mapping, *item, value);
        python.release(value ? value : python.call_method(mapping, "pop", "sz", *item, NULL));
        python.clear_error();
    }
    python.release(mapping);
    python.release(os);
    python.clear_error();
    return 0;
}

void python_refresh_environ(const struct variables *variables)
{
    char *items[LENGTH(variables->items) + 1] = {0};
    if (!variables->count || !find_python())
        return;
    memcpy(items, variables->items, (size_t)variables->count * sizeof *items);
    char **copy = arguments_expand(items, (const char *[]){NULL});
    if (copy && python.add_pending_call(refresh, copy) < 0)
        free(copy);
}
