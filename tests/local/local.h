/* What the cases for shared memory need besides the failure cases' helpers. */
#pragma once

#include "../failures/support.h"

/* Another process, which has one end of a connection and waits. */
struct neighbour {
	pid_t pid;
	struct end ours, theirs;
	uint32_t rkey;
};

/* It runs `then`, if there is one, each time that it gets SIGUSR1. */
struct neighbour *start_neighbour(void (*then)(int));
/* Writes to its memory, and waits for the outcome. */
enum ibv_wc_status write_to_neighbour(struct neighbour *neighbour);
void set_patience(struct ibv_qp *qp, uint8_t timeout, uint8_t retries);
void stop(pid_t child);

/* Zeroed memory that forked children share. */
void *shared(size_t length);
/* How many pairs of rings this process has mapped. `visit`, if there is one, is shown each. */
int rings(void (*visit)(char *start, size_t length));
void await_rings(int count);
