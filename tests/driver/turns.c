/* The posts of one turn of an event loop share system calls, and none is ever left behind. */
#include "driver.h"

enum { CONNECTIONS = 12 };

static struct end servers[CONNECTIONS], clients[CONNECTIONS];

static void connect_all(void)
{
	use_one_cpu();
	for (int i = 0; i < CONNECTIONS; i++) {
		servers[i] = open_end_with_channel();
		connect_ends(&servers[i], &clients[i]);
	}
}

/* Writes `mark` on every connection, and returns how many system calls that took at once. */
static unsigned post_a_turn(char mark)
{
	sends = 0;
	for (int i = 0; i < CONNECTIONS; i++) {
		struct end *server = &servers[i];
		*server->buffer = mark;
		CHECK(!ibv_req_notify_cq(server->cq, 0));
		CHECK(!post(server, IBV_WR_RDMA_WRITE, buffer_of(server, 1), clients[i].buffer, clients[i].mr->rkey));
	}
	return sends;
}

static void await_the_turn(void)
{
	for (int i = 0; i < CONNECTIONS; i++) {
		struct ibv_cq *cq = servers[i].cq;
		CHECK(wait_with_poll(cq->channel->fd, -1) == 1);
		CHECK(!ibv_get_cq_event(cq->channel, &cq, &(void *){ NULL }));
		ibv_ack_cq_events(cq, 1);
		CHECK(completion(cq).status == IBV_WC_SUCCESS);
	}
}

/* Runs turns until one has been held back, and returns without waiting for that one. */
static char run_until_posts_gather(void)
{
	for (int turn = 1;; turn++) {
		CHECK(turn < 20000);
		if (post_a_turn(turn) <= CONNECTIONS / 3)
			return turn;
		await_the_turn();
	}
}

CASE(the_posts_of_a_turn_share_system_calls)
{
	connect_all();
	/* Until the loop has shown that it comes back, nothing waits for it. */
	CHECK(post_a_turn(-1) > 0);
	await_the_turn();
	run_until_posts_gather();
	await_the_turn();
}

CASE(posts_leave_even_if_the_loop_never_comes_back)
{
	connect_all();
	for (int round = 0; round < 3; round++) {
		char mark = run_until_posts_gather();
		for (int i = 0; i < CONNECTIONS; i++)
			while (*(volatile char *)clients[i].buffer != mark)
				usleep(100);
		await_the_turn();
	}
}
