/* Some CUDA calls take no notice of the driver's lock, and would end a parked process. cuMemGetInfo
 * asks the kernel about a GPU that is no longer open, and fails. cuStreamQuery reads a page that is
 * no longer mapped, and faults. This gate makes both kinds wait like the rest. */
#pragma once

#include "hook/rm_calls.h"

/* Around the time for which the GPU is not open. One thread makes both calls. */
void gate_close(void);
void gate_open(void);

/* The handles by which the process has its GPU open now. A restore gives it a new client. */
void gate_note_handles(struct rm_handles handles);
struct rm_handles gate_handles(void);

/* Makes a control call by `make`, once the gate is open. */
int gate_pass(struct call *call, struct rm_control *query,
              int (*make)(const struct call *call, struct rm_control *query));
