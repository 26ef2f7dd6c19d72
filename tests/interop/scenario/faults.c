/* Requests that the responder refuses or never sees. */
#include "scenario.h"

#include <stdio.h>
#include <unistd.h>

/* Kernel rxe follows an RNR NAK with a sequence NAK, which must not spend the only retry. */
static void waits_for_a_late_receiver(void)
{
	const uint32_t count = 3, length = 2 * settings.mtu + 1;
	struct tuning tuning = usual_tuning(IBV_QPT_RC);
	tuning.retries = 1;
	tuning.timeout = 20;
	tuning.rnr_timer = 22; /* 20 ms */
	struct endpoint end = connect_endpoint(tuning);
	step("the wait");
	if (settings.client) {
		struct ibv_wc wc;
		fill(end.buffer, count * length, 1);
		for (uint32_t i = 0; i < count; i++)
			post(&end, (struct request){ .opcode = IBV_WR_SEND, .offset = i * length,
						     .length = length });
		usleep(300000);
		CHECK_EQUAL(ibv_poll_cq(end.cq, 1, &wc), 0);
	}
	barrier();
	for (uint32_t i = 0; !settings.client && i < count; i++)
		post_receive(&end, i * length, length);
	for (uint32_t i = 0; i < count; i++)
		CHECK_EQUAL(expect(&end, settings.client ? IBV_WC_SEND : IBV_WC_RECV).wr_id,
			    i * length);
	verify(end.buffer, count * length, 1);
	close_endpoint(&end);
}

/* The request fails with `status`, and the one behind it is flushed. */
static void expect_refusal(struct endpoint *end, struct request request, enum ibv_wc_status status)
{
	if (settings.client) {
		fill(end->buffer, 4096, 1);
		post(end, request);
		post(end, (struct request){ .opcode = IBV_WR_RDMA_WRITE, .length = 8 });
		expect_status(end, status);
		expect_status(end, IBV_WC_WR_FLUSH_ERR);
	}
	barrier();
	if (!settings.client)
		verify_untouched(end->buffer, BUFFER_SIZE);
	close_endpoint(end);
}

void receiver_not_ready(void)
{
	waits_for_a_late_receiver();

	struct tuning tuning = usual_tuning(IBV_QPT_RC);
	tuning.rnr_retries = 2;
	struct endpoint end = connect_endpoint(tuning);
	step("running out of RNR retries");
	expect_refusal(&end, (struct request){ .opcode = IBV_WR_SEND, .length = 8 },
		       IBV_WC_RNR_RETRY_EXC_ERR);
}

void remote_access(void)
{
	const struct {
		const char *name;
		enum ibv_wr_opcode opcode;
		uint32_t length, key_change, address_change;
		unsigned withheld;
	} cases[] = {
		{ "WRITE with a wrong key", IBV_WR_RDMA_WRITE, 64, 1, 0, 0 },
		{ "WRITE past the end", IBV_WR_RDMA_WRITE, 64, 0, BUFFER_SIZE - 63, 0 },
		{ "READ past the end", IBV_WR_RDMA_READ, 64, 0, BUFFER_SIZE - 63, 0 },
		{ "WRITE without the right", IBV_WR_RDMA_WRITE, 64, 0, 0, IBV_ACCESS_REMOTE_WRITE },
		{ "READ without the right", IBV_WR_RDMA_READ, 64, 0, 0, IBV_ACCESS_REMOTE_READ },
		{ "atomic without the right", IBV_WR_ATOMIC_FETCH_AND_ADD, 8, 0, 0,
		  IBV_ACCESS_REMOTE_ATOMIC },
	};
	for (size_t i = 0; i < COUNT(cases); i++) {
		struct tuning tuning = usual_tuning(IBV_QPT_RC);
		tuning.access &= ~cases[i].withheld;
		struct endpoint end = connect_endpoint(tuning);
		step("%s", cases[i].name);
		end.peer.rkey ^= cases[i].key_change;
		end.peer.address += cases[i].address_change;
		expect_refusal(&end,
			       (struct request){ .opcode = cases[i].opcode,
						 .length = cases[i].length, .compare_or_add = 1 },
			       IBV_WC_REM_ACCESS_ERR);
	}
}

/* Stacks differ in the statuses that this earns, so each end prints its own. */
void send_too_long(void)
{
	struct endpoint end = connect_endpoint(usual_tuning(IBV_QPT_RC));
	if (settings.client) {
		fill(end.buffer, 101, 1);
		barrier();
		post(&end, (struct request){ .opcode = IBV_WR_SEND, .length = 101 });
	} else {
		post_receive(&end, 0, 100);
		barrier();
	}
	printf("status %d\n", next_completion(end.cq).status);
	if (!settings.client)
		verify_untouched(end.buffer + 100, 100);
	close_endpoint(&end);
}

/* Seven retries means seven, although kernel rxe takes it to mean no limit. */
void dead_peer(void)
{
	struct tuning tuning = usual_tuning(IBV_QPT_RC);
	tuning.timeout = 12;
	tuning.retries = *settings.argument - '0';
	struct endpoint end = connect_endpoint(tuning);
	if (!settings.client) {
		CHECK(!ibv_destroy_qp(end.qp));
		end.qp = NULL;
	}
	barrier();
	step("a WRITE to a QP that is gone");
	expect_refusal(&end, (struct request){ .opcode = IBV_WR_RDMA_WRITE, .length = 8 },
		       IBV_WC_RETRY_EXC_ERR);
}

/* The test drops the first message's last packet. Prints which messages arrive. */
void uc_cut_short(void)
{
	const uint32_t count = 3, length = 2 * settings.mtu + 1;
	struct endpoint end = connect_endpoint(usual_tuning(IBV_QPT_UC));
	for (uint32_t i = 0; !settings.client && i < count; i++)
		post_receive(&end, i * 2 * length, 2 * length);
	barrier();
	/* Each message's length tells which it is. */
	for (uint32_t i = 0; settings.client && i < count; i++) {
		fill(end.buffer, length + i, i);
		post(&end, (struct request){ .opcode = IBV_WR_SEND, .length = length + i });
		expect(&end, IBV_WC_SEND);
	}
	for (uint32_t i = 0; !settings.client && i != count - 1;) {
		struct ibv_wc wc = expect(&end, IBV_WC_RECV);
		i = wc.byte_len - length;
		verify(end.buffer + wc.wr_id, wc.byte_len, i);
		printf("message %u\n", i);
	}
	close_endpoint(&end);
}
