/* The daemon is killed under a client. The test starts it, and passes its id in $DAEMON. */
#include <time.h>

#include "support.h"

static struct end a, b;
static pthread_barrier_t all_started;

static void *await_fatal_event(void *unused)
{
	struct ibv_async_event event;
	pthread_barrier_wait(&all_started);
	CHECK(!ibv_get_async_event(a.context, &event) && event.event_type == IBV_EVENT_DEVICE_FATAL);
	ibv_ack_async_event(&event);
	return unused;
}

/* The queue is not armed, so nothing but the loss of the device can end this wait. */
static void *await_channel(void *unused)
{
	pthread_barrier_wait(&all_started);
	CHECK(ibv_get_cq_event(a.cq->channel, &(struct ibv_cq *){ NULL }, &(void *){ NULL }));
	return unused;
}

static void *await_flush(void *unused)
{
	pthread_barrier_wait(&all_started);
	for (int i = 0; i < 2; i++)
		CHECK(completion(a.cq).status == IBV_WC_WR_FLUSH_ERR);
	return unused;
}

/* Writes to the daemon's socket without pause, so that it meets the closed end. */
static void *keep_asking(void *unused)
{
	struct ibv_device **devices;
	pthread_barrier_wait(&all_started);
	while ((devices = ibv_get_device_list(NULL)) && devices[0])
		ibv_free_device_list(devices);
	return unused;
}

CASE(a_killed_daemon_wakes_every_caller_within_a_second_and_objects_can_be_destroyed)
{
	void *(*bodies[])(void *) = { await_fatal_event, await_channel, await_flush, keep_asking };
	pthread_t threads[COUNT(bodies)];
	CHECK(getenv("DAEMON") && atoi(getenv("DAEMON")) > 1);
	CHECK(signal(SIGPIPE, SIG_DFL) != SIG_ERR);
	a = open_end_with_channel();
	connect_ends(&a, &b);
	/* Neither can complete: the peer sends nothing, and has no receive posted. */
	CHECK(!post_receive(&a, buffer_of(&a, 1)) && !post(&a, IBV_WR_SEND, buffer_of(&a, 1), NULL, 0));
	CHECK(!pthread_barrier_init(&all_started, NULL, COUNT(bodies) + 1));
	for (size_t i = 0; i < COUNT(bodies); i++)
		threads[i] = spawn(bodies[i], NULL);
	pthread_barrier_wait(&all_started);
	/* Makes it likely that they are blocked. The outcome is the same if they are not. */
	usleep(50000);

	double killed = seconds_on(CLOCK_MONOTONIC);
	CHECK(!kill(atoi(getenv("DAEMON")), SIGKILL));
	for (size_t i = 0; i < COUNT(bodies); i++)
		CHECK(!pthread_join(threads[i], NULL));
	double taken = seconds_on(CLOCK_MONOTONIC) - killed;
	printf("everyone was awake after %.3f s\n", taken);
	CHECK(taken < 1);

	await_event(b.context, IBV_EVENT_DEVICE_FATAL);
	CHECK(!ibv_alloc_pd(a.context) && !ibv_create_cq(a.context, 1, NULL, NULL, 0));
	CHECK(!ibv_reg_mr(a.pd, a.buffer, 1, 0));
	close_end(&a);
	close_end(&b);
}
