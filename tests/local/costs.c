/* What rings cost in memory and system calls. */
#include "local.h"

#include <dlfcn.h>
#include <sched.h>
#include <stdarg.h>
#include <sys/syscall.h>

static _Thread_local unsigned calls;

/* These take the C library's place for the engine too: for its packets, and for its bells. */
long syscall(long number, ...)
{
	va_list list;
	va_start(list, number);
	long a = va_arg(list, long), b = va_arg(list, long), c = va_arg(list, long);
	long d = va_arg(list, long), e = va_arg(list, long), f = va_arg(list, long);
	va_end(list);
	/* A post or a poll may meet the steward at the lock, once in a tick. */
	calls += number != SYS_futex;
	return ((long (*)(long, ...))dlsym(RTLD_NEXT, "syscall"))(number, a, b, c, d, e, f);
}

ssize_t send(int socket, const void *bytes, size_t length, int flags)
{
	calls++;
	return sendto(socket, bytes, length, flags, NULL, 0);
}

/* Whenever the thread loses its CPU the steward takes over, and has to be rung for a while. */
CASE(a_busy_connection_settles_into_making_no_system_calls)
{
	/* With one CPU there is one shard, so no poll is in vain and none gives way to other programs. */
	cpu_set_t one = {};
	CPU_SET(sched_getcpu(), &one);
	CHECK(!sched_setaffinity(0, sizeof one, &one));
	struct end a = {}, b = {};
	connect_ends(&a, &b);
	alarm(30);
	for (unsigned free_of_calls = 0; free_of_calls < 100;) {
		unsigned before = calls;
		CHECK(!post_receive(&b, buffer_of(&b, 8)) && !post(&a, IBV_WR_SEND, buffer_of(&a, 8), NULL, 0));
		for (struct ibv_wc wc; !ibv_poll_cq(b.cq, 1, &wc);) {}
		for (struct ibv_wc wc; !ibv_poll_cq(a.cq, 1, &wc);) {}
		free_of_calls = calls == before ? free_of_calls + 1 : 0;
	}
	CHECK(calls > 0);
}

CASE(a_connection_says_whether_it_got_rings)
{
	connect_ends(&(struct end){}, &(struct end){});
	printf("%d\n", rings(NULL) > 0);
}

enum { CROWD = 64 };

static struct crowd {
	pthread_barrier_t barrier;
	atomic_ullong mapped;
	uint32_t qpns[CROWD][CROWD];
} *crowd;

static void add_up(char *start, size_t length)
{
	(void)start;
	crowd->mapped += length;
}

static void mingle(void *argument)
{
	intptr_t rank = (intptr_t)argument;
	struct end ends[CROWD] = { open_end() };
	for (int i = 0; i < CROWD; i++) {
		ends[i] = ends[0];
		create_qp(&ends[i], rc_attributes(&ends[i]));
		crowd->qpns[rank][i] = ends[i].qp->qp_num;
	}
	CHECK(!ibv_resize_cq(ends->cq, 2 * CROWD));
	pthread_barrier_wait(&crowd->barrier);
	for (int i = 0; i < CROWD; i++) {
		connect_to(ends[i].qp, crowd->qpns[i][rank], 0);
		CHECK(!post_receive(&ends[i], buffer_of(ends, LENGTH)));
	}
	await_rings(CROWD);
	rings(add_up);
	pthread_barrier_wait(&crowd->barrier);
	for (int i = 0; i < CROWD; i++)
		CHECK(!post(&ends[i], IBV_WR_SEND, buffer_of(ends, LENGTH), NULL, 0));
	for (int i = 0; i < 2 * CROWD; i++)
		CHECK(completion(ends->cq).status == IBV_WC_SUCCESS);
	pthread_barrier_wait(&crowd->barrier);
}

CASE(sixty_four_processes_all_talk_to_each_other_in_under_a_gibibyte_of_rings)
{
	pthread_barrierattr_t attributes;
	pthread_barrierattr_init(&attributes);
	pthread_barrierattr_setpshared(&attributes, PTHREAD_PROCESS_SHARED);
	crowd = shared(sizeof *crowd);
	CHECK(!pthread_barrier_init(&crowd->barrier, &attributes, CROWD));
	pid_t children[CROWD];
	for (intptr_t rank = 0; rank < CROWD; rank++)
		children[rank] = start_child(mingle, (void *)rank);
	for (int rank = 0; rank < CROWD; rank++)
		await_success(children[rank]);
	/* Both ends of a pair map it. */
	printf("%llu MiB\n", crowd->mapped / 2 >> 20);
	CHECK(crowd->mapped / 2 < 1 << 30);
}
