/* What the driver's cases need besides the failure cases' helpers. */
#pragma once

#include "../failures/support.h"

/* The calling thread's system calls on sockets: those that sent, and those that found packets. */
extern _Thread_local unsigned sends, arrivals;

/* Two connected ends, of which `to` has a channel, and a thread that sends when it is told to. */
struct courier {
	struct end from, to;
	int orders[2];
};

struct courier *start_courier(void);
/* Has one message arrive after so many microseconds. */
void order_message(struct courier *courier, unsigned delay);
/* Takes the event that waits or is to come, and the one completion that it stands for. */
void take_message(struct courier *courier);

int fd_of(struct courier *courier);

/* The ways to wait for a descriptor. Each returns as poll does. */
int wait_with_poll(int fd, int timeout);
int wait_with_epoll(int fd, int timeout);
extern int (*const waits[2])(int, int);

void use_one_cpu(void);
int shard_threads(void);
