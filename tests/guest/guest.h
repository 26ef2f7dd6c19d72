/* What the cases about living in someone else's process share. */
#pragma once

#include "../failures/support.h"

/* Large enough for malloc to map it, and for many packets. */
#define LARGE (1 << 20)

/* Registers memory in the end's domain, with every right. */
struct ibv_mr *lend(struct end *end, void *memory, size_t length);
/* The outcome of a WRITE of 'x's to `place`, over a connection of its own. */
enum ibv_wc_status write_anew(struct end *owner, struct ibv_mr *mr, char *place, uint32_t length);
/* Makes a call that is refused with a line on stderr. No two lines in a row are alike. */
void earn_an_explanation(struct ibv_context *context);
/* How a child that runs `body` ends, as waitpid tells it. */
int fate_of(void (*body)(void *), void *argument);
