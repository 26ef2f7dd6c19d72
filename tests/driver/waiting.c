/* A thread that sleeps runs the protocol itself, and nothing else about its wait shows that. */
#include "driver.h"

#include <fcntl.h>
#include <sys/epoll.h>

/* Whether, of many messages, this thread took any from the socket as it waited. */
static bool receives_in(int (*wait)(int, int))
{
	struct courier *courier = start_courier();
	arrivals = 0;
	for (int i = 0; i < 1000 && !arrivals; i++) {
		order_message(courier, 300);
		CHECK(!wait || wait(fd_of(courier), -1) == 1);
		take_message(courier);
	}
	return arrivals;
}

CASE(a_thread_blocked_on_a_channel_receives_its_own_packets)
{
	CHECK(receives_in(NULL));
}

CASE(a_thread_in_poll_or_epoll_receives_its_own_packets)
{
	CHECK(receives_in(wait_with_poll) && receives_in(wait_with_epoll));
}

CASE(event_loops_can_be_left_alone)
{
	CHECK(!setenv("RXE_EVENT_LOOPS", "off", 1));
	CHECK(!receives_in(wait_with_poll) && !receives_in(wait_with_epoll));
}

CASE(packets_that_complete_nothing_end_no_wait)
{
	struct courier *courier = start_courier();
	struct end *from = &courier->from, *to = &courier->to;
	for (int i = 0; i < 40; i++) {
		int timeout = i % 20;
		CHECK(!ibv_req_notify_cq(to->cq, 0));
		CHECK(!post(from, IBV_WR_RDMA_WRITE, buffer_of(from, LENGTH), to->buffer, to->mr->rkey));
		double start = seconds_on(CLOCK_MONOTONIC);
		errno = EDOM;
		CHECK(waits[i / 20](fd_of(courier), timeout) == 0 && errno == EDOM);
		CHECK(seconds_on(CLOCK_MONOTONIC) - start >= timeout * 1e-3);
		CHECK(completion(from->cq).status == IBV_WC_SUCCESS);
	}
}

CASE(a_message_ends_a_wait_however_late_it_comes)
{
	struct courier *courier = start_courier();
	for (unsigned i = 0; i < 90; i++) {
		order_message(courier, i * 200);
		CHECK(i % 3 == 2 || waits[i % 3](fd_of(courier), -1) == 1);
		take_message(courier);
	}
}

CASE(a_channel_that_must_not_block_says_so)
{
	struct courier *courier = start_courier();
	CHECK(!fcntl(fd_of(courier), F_SETFL, O_NONBLOCK) && !ibv_req_notify_cq(courier->to.cq, 0));
	CHECK(ibv_get_cq_event(courier->to.cq->channel, &(struct ibv_cq *){ NULL }, &(void *){ NULL }) < 0);
	CHECK(errno == EAGAIN);
}

CASE(the_descriptor_serves_a_wait_that_the_engine_has_no_part_in)
{
	struct courier *courier = start_courier();
	for (int i = 0; i < 200; i++) {
		fd_set set;
		FD_ZERO(&set);
		FD_SET(fd_of(courier), &set);
		order_message(courier, 100);
		CHECK(i % 20 < 19 || select(FD_SETSIZE, &set, NULL, NULL, NULL) == 1);
		take_message(courier);
	}
}

static void *take_many(void *courier)
{
	for (int i = 0; i < 200; i++) {
		order_message(courier, i % 5 * 50);
		CHECK(i % 3 == 2 || waits[i % 3](fd_of(courier), -1) == 1);
		take_message(courier);
	}
	return NULL;
}

CASE(many_threads_that_sleep_on_one_shard_each_get_their_events)
{
	pthread_t threads[6];
	use_one_cpu();
	for (size_t i = 0; i < COUNT(threads); i++)
		threads[i] = spawn(take_many, start_courier());
	for (size_t i = 0; i < COUNT(threads); i++)
		CHECK(!pthread_join(threads[i], NULL));
}

CASE(a_queue_that_fires_twice_before_it_is_read_gives_two_events)
{
	struct end a = open_end_with_channel(), b = {};
	struct ibv_cq *cq;
	connect_ends(&a, &b);
	for (int i = 0; i < 2; i++) {
		CHECK(!ibv_req_notify_cq(a.cq, 0));
		CHECK(write_to(&a, 1, b.buffer, b.mr->rkey) == IBV_WC_SUCCESS);
	}
	/* A completion can be polled just before it is announced. This waits for the engine. */
	CHECK(!ibv_query_qp(a.qp, &(struct ibv_qp_attr){}, 0, &(struct ibv_qp_init_attr){}));
	for (int i = 0; i < 2; i++) {
		CHECK(wait_with_poll(a.cq->channel->fd, 0) == 1);
		CHECK(!ibv_get_cq_event(a.cq->channel, &cq, &(void *){ NULL }) && cq == a.cq);
	}
	CHECK(wait_with_poll(a.cq->channel->fd, 0) == 0);
}

static void *close_soon(void *descriptor)
{
	while (!*(atomic_int *)descriptor)
		usleep(100);
	usleep(3000);
	close(*(atomic_int *)descriptor);
	return NULL;
}

CASE(a_wait_outlasts_its_epoll_descriptor)
{
	struct courier *courier = start_courier();
	int timeouts = 0;
	/* A close that comes before the call has begun fails it, as it should. */
	for (int i = 0; i < 100 && timeouts < 3; i++) {
		atomic_int epoll = 0;
		pthread_t closer = spawn(close_soon, &epoll);
		CHECK(!ibv_req_notify_cq(courier->to.cq, 0));
		timeouts += !epoll_wait(epoll = epoll_create1(0), &(struct epoll_event){}, 1, 50);
		CHECK(!pthread_join(closer, NULL));
	}
	CHECK(timeouts == 3);
}
