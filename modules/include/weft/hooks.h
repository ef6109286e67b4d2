/* Lets a C program take over weft's host allocations. Link weft::memory. */
#ifndef WEFT_HOOKS_H
#define WEFT_HOOKS_H

#include <stddef.h> /* NOLINT(modernize-deprecated-headers): this is C */

#ifdef __cplusplus
extern "C" {
#endif

/* Each sets one hook, or clears it if given NULL, and returns 0. Set all three before weft allocates. */
int weft_set_malloc_hook(void* (*hook)(size_t bytes));
int weft_set_free_hook(void (*hook)(void* pointer));
int weft_set_memalign_hook(void* (*hook)(size_t alignment, size_t bytes));

#ifdef __cplusplus
}
#endif

#endif
