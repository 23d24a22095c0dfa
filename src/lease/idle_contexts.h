/* A process keeps its CUDA contexts after it has released a lease. They would make the GPUs look
 * busy, so it publishes a record that says they are idle. That record lasts as long as the process.
 */
#pragma once

#include "policy/gpu.h"
#include "state/folder.h"

void idle_contexts_publish(const struct folder *folder, const struct machine *machine, gpuset gpus);
