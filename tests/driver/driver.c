#include "driver.h"

#include <dlfcn.h>
#include <glob.h>
#include <poll.h>
#include <sched.h>
#include <stdarg.h>
#include <sys/epoll.h>
#include <sys/syscall.h>

_Thread_local unsigned sends, arrivals;

/* This takes the C library's place for the engine too, which moves its packets through it. */
long syscall(long number, ...)
{
	static long (*_Atomic real)(long, ...);
	long with[6];
	va_list arguments;
	va_start(arguments, number);
	for (size_t i = 0; i < COUNT(with); i++)
		with[i] = va_arg(arguments, long);
	va_end(arguments);
	if (!real)
		real = dlsym(RTLD_NEXT, "syscall");

	long result = real(number, with[0], with[1], with[2], with[3], with[4], with[5]);
	sends += number == SYS_sendto || number == SYS_sendmsg || number == SYS_sendmmsg;
	arrivals += (number == SYS_recvmsg || number == SYS_recvmmsg) && result > 0;
	return result;
}

static void *carry(void *argument)
{
	struct courier *courier = argument;
	for (unsigned delay; read(courier->orders[0], &delay, sizeof delay) == sizeof delay;) {
		usleep(delay);
		CHECK(!post(&courier->from, IBV_WR_SEND, buffer_of(&courier->from, 8), NULL, 0));
		CHECK(completion(courier->from.cq).status == IBV_WC_SUCCESS);
	}
	return NULL;
}

struct courier *start_courier(void)
{
	struct courier *courier = calloc(1, sizeof *courier);
	struct end *from = &courier->from;
	courier->to = open_end_with_channel();

	/* A thread domain gives the sender a shard to itself, as if it were another process. */
	*from = open_end();
	struct ibv_qp_init_attr_ex attributes = rc_attributes(from);
	struct ibv_parent_domain_init_attr parent = { .pd = from->pd };
	CHECK(parent.td = ibv_alloc_td(from->context, &(struct ibv_td_init_attr){}));
	CHECK(attributes.pd = ibv_alloc_parent_domain(from->context, &parent));
	create_qp(from, attributes);

	connect_ends(from, &courier->to);
	CHECK(!pipe(courier->orders));
	/* It must take none of the tests' signals, even before it first runs. */
	sigset_t all, mask;
	CHECK(!sigfillset(&all) && !pthread_sigmask(SIG_BLOCK, &all, &mask));
	spawn(carry, courier);
	CHECK(!pthread_sigmask(SIG_SETMASK, &mask, NULL));
	return courier;
}

void order_message(struct courier *courier, unsigned delay)
{
	CHECK(!post_receive(&courier->to, buffer_of(&courier->to, 8)));
	CHECK(!ibv_req_notify_cq(courier->to.cq, 0));
	CHECK(write(courier->orders[1], &delay, sizeof delay) == sizeof delay);
}

void take_message(struct courier *courier)
{
	struct ibv_cq *cq;
	struct ibv_wc wc;
	CHECK(!ibv_get_cq_event(courier->to.cq->channel, &cq, &(void *){ NULL }) && cq == courier->to.cq);
	ibv_ack_cq_events(cq, 1);
	CHECK(ibv_poll_cq(cq, 1, &wc) == 1 && wc.status == IBV_WC_SUCCESS && wc.opcode == IBV_WC_RECV);
}

int wait_with_poll(int fd, int timeout)
{
	struct pollfd watched = { fd, POLLIN, 0 };
	int count = poll(&watched, 1, timeout);
	CHECK(watched.revents == (count > 0 ? POLLIN : 0));
	return count;
}

int wait_with_epoll(int fd, int timeout)
{
	struct epoll_event event = { EPOLLIN, { .fd = fd } };
	int epoll = epoll_create1(0);
	CHECK(!epoll_ctl(epoll, EPOLL_CTL_ADD, fd, &event));
	int count = epoll_wait(epoll, &event, 1, timeout);
	CHECK(event.data.fd == fd && !close(epoll));
	return count;
}

int (*const waits[])(int, int) = { wait_with_poll, wait_with_epoll };

int fd_of(struct courier *courier)
{
	return courier->to.cq->channel->fd;
}

void use_one_cpu(void)
{
	cpu_set_t one;
	CPU_ZERO(&one);
	CPU_SET(sched_getcpu(), &one);
	CHECK(!sched_setaffinity(0, sizeof one, &one));
}

int shard_threads(void)
{
	glob_t names;
	int count = 0;
	CHECK(!glob("/proc/self/task/*/comm", 0, NULL, &names));
	for (size_t i = 0; i < names.gl_pathc; i++) {
		char name[32] = "";
		FILE *file = fopen(names.gl_pathv[i], "r");
		CHECK(file && fgets(name, sizeof name, file) && !fclose(file));
		count += !strcmp(name, "rxe-shard\n");
	}
	globfree(&names);
	return count;
}
