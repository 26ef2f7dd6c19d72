/*
 * One live QP, which shares its queue and its peer process with many that cannot finish a request.
 * The argument says why they cannot:
 *
 *   gone, gone-read   the peer has destroyed its ends, and the request is a WRITE or a READ
 *   not-ready         its ends have no receive for a SEND
 *   no-neighbour      they lead to addresses on the link that nobody has
 */
#include "scenario.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

enum { OTHERS = 300, MESSAGE = 65536, LIVE_DEPTH = 16, LIVE_MESSAGES = 200 };
enum { FIRST_ABSENT_HOST = 30, ABSENT_HOSTS = 60 };

static struct endpoint live, others[OTHERS];

static bool because(const char *reason)
{
	return !strcmp(settings.argument, reason);
}

static void connect_all(struct tuning tuning)
{
	CHECK(because("gone") || because("gone-read") || because("not-ready") ||
	      because("no-neighbour"));
	live = connect_endpoint(usual_tuning(IBV_QPT_RC));
	CHECK(!ibv_resize_cq(live.cq, OTHERS + QUEUE_DEPTH));
	for (int i = 0; i < OTHERS; i++) {
		union ibv_gid absent = live.peer.gid;
		absent.raw[15] = FIRST_ABSENT_HOST + i % ABSENT_HOSTS;
		others[i] = connect_sibling(&live, tuning, because("no-neighbour") ? &absent : NULL);
		if (!settings.client && !because("not-ready"))
			CHECK(!ibv_destroy_qp(others[i].qp));
	}
	/* The path has been in use, as a server's would have. */
	transfer(&live, IBV_WR_RDMA_WRITE, MIB);
}

static void post_on_the_others(void)
{
	struct request request = { .opcode = IBV_WR_RDMA_WRITE, .offset = MIB, .length = MESSAGE };
	if (because("not-ready"))
		request.opcode = IBV_WR_SEND;
	if (because("gone-read"))
		request.opcode = IBV_WR_RDMA_READ;
	for (int i = 0; i < OTHERS; i++)
		post(&others[i], request);
}

static void post_on_the_live_one(void)
{
	post(&live, (struct request){ .opcode = IBV_WR_RDMA_WRITE, .length = MESSAGE });
}

/* The others would wait for minutes. Prints the live one's longest wait for a WRITE. */
void beside_waiters(void)
{
	struct tuning tuning = usual_tuning(IBV_QPT_RC);
	tuning.timeout = 22;
	connect_all(tuning);
	step("WRITEs on the live QP");
	if (settings.client) {
		int64_t longest = 0;
		post_on_the_others();
		for (int i = 0; i < LIVE_MESSAGES; i++) {
			int64_t start = now_ms();
			post_on_the_live_one();
			CHECK_EQUAL(expect(&live, IBV_WC_RDMA_WRITE).qp_num, live.qp->qp_num);
			longest = now_ms() - start > longest ? now_ms() - start : longest;
		}
		printf("longest wait %" PRId64 " ms\n", longest);
	}
	transfer(&live, IBV_WR_RDMA_WRITE, MIB);
}

/*
 * The others have 8 tries of 67 ms, or 6 RNR waits of 82 ms, while the live one keeps the link
 * busy. Prints when the first and the last of them failed.
 */
void beside_failures(void)
{
	struct tuning tuning = usual_tuning(IBV_QPT_RC);
	tuning.timeout = 14;
	tuning.retries = 7;
	tuning.rnr_timer = 26;
	tuning.rnr_retries = 6;
	connect_all(tuning);
	step("waiting for the others to fail");
	if (settings.client) {
		int expected = because("not-ready") ? IBV_WC_RNR_RETRY_EXC_ERR : IBV_WC_RETRY_EXC_ERR;
		int64_t start = now_ms(), first = 0;
		for (int i = 0; i < LIVE_DEPTH; i++)
			post_on_the_live_one();
		post_on_the_others();
		for (int failed = 0; failed < OTHERS;) {
			struct ibv_wc wc = next_completion(live.cq);
			bool is_live = wc.qp_num == live.qp->qp_num;
			CHECK_EQUAL(wc.status, is_live ? IBV_WC_SUCCESS : expected);
			CHECK(now_ms() - start < DEADLINE_MS);
			if (is_live)
				post_on_the_live_one();
			else if (!failed++)
				first = now_ms() - start;
		}
		printf("failed from %" PRId64 " to %" PRId64 " ms\n", first, now_ms() - start);
		for (int i = 0; i < LIVE_DEPTH; i++)
			expect(&live, IBV_WC_RDMA_WRITE);
	}
	transfer(&live, IBV_WR_RDMA_WRITE, MIB);
}
