/* Speeding up the driver's copy of GPU memory to and from its image in host memory.
 *
 * Left to itself, the driver faults the image in by small pages and copies it on one thread, which
 * takes most of the time. Between these two calls its mmap, munmap and memcpy are replaced: the
 * image gets huge pages, other threads fault them in ahead, and each copy is shared among threads.
 */
#pragma once

#include "base/base.h"

void image_begin(void);
void image_end(void);
