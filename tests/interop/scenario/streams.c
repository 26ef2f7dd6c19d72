/* Many messages in flight on one QP, to fill a path. The argument is OPERATION,NUMBER. */
#include "scenario.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { ECN_CAPABLE = 2, FLOOD_MESSAGE = 16384 };

struct order {
	enum ibv_qp_type type;
	enum ibv_wr_opcode opcode;
	uint32_t number;
};

static struct order parse_order(void)
{
	const struct {
		const char *prefix;
		struct order order;
	} operations[] = {
		{ "write,", { IBV_QPT_RC, IBV_WR_RDMA_WRITE, 0 } },
		{ "read,", { IBV_QPT_RC, IBV_WR_RDMA_READ, 0 } },
		{ "send,", { IBV_QPT_RC, IBV_WR_SEND, 0 } },
		{ "uc-write,", { IBV_QPT_UC, IBV_WR_RDMA_WRITE, 0 } },
	};
	for (size_t i = 0; i < COUNT(operations); i++) {
		size_t length = strlen(operations[i].prefix);
		struct order order = operations[i].order;
		if (strncmp(settings.argument, operations[i].prefix, length))
			continue;
		CHECK(order.number = atoi(settings.argument + length));
		return order;
	}
	fail(__FILE__, __LINE__, "no such operation: %s", settings.argument);
}

/* The length of a stream's message, which begins at `offset`. */
static uint32_t length_of(uint32_t index, uint32_t offset, uint32_t total)
{
	const uint32_t lengths[] = { 65536, 1, 200001, 4096, 65537, settings.mtu, 16383 };
	uint32_t length = lengths[index % COUNT(lengths)];
	return length < total - offset ? length : total - offset;
}

/* Keeps the queue full of requests, or else of receives, and expects them to complete in order. */
static void work_through(struct endpoint *end, enum ibv_wr_opcode opcode, uint32_t total)
{
	uint32_t posted = 0, posted_to = 0;
	for (uint32_t done = 0, done_to = 0; done_to < total; done++) {
		for (; posted - done < QUEUE_DEPTH && posted_to < total; posted++) {
			struct request request = { .opcode = opcode, .offset = posted_to,
						   .length = length_of(posted, posted_to, total) };
			if (settings.client)
				post(end, request);
			else
				post_receive(end, request.offset, request.length);
			posted_to += request.length;
		}
		step("message %u", done);
		struct ibv_wc wc = expect(end, settings.client ? completion_of(opcode) : IBV_WC_RECV);
		uint32_t length = length_of(done, done_to, total);
		CHECK_EQUAL(wc.wr_id, done_to);
		if (!settings.client)
			CHECK_EQUAL(wc.byte_len, length);
		done_to += length;
	}
}

/* Moves NUMBER MiB in messages of mixed lengths, and checks every byte. */
void stream(void)
{
	struct order order = parse_order();
	struct tuning tuning = usual_tuning(order.type);
	uint32_t total = tuning.buffer_size = order.number * MIB;
	struct endpoint end = connect_endpoint(tuning);
	if (settings.client != (order.opcode == IBV_WR_RDMA_READ))
		fill(end.buffer, total, 1);
	barrier();
	if (settings.client || order.opcode == IBV_WR_SEND)
		work_through(&end, order.opcode, total);
	barrier();
	step("the whole stream");
	verify(end.buffer, total, 1);
	close_endpoint(&end);
}

/*
 * Keeps the queue full of ECN-capable WRITEs or READs for NUMBER milliseconds, and prints how many
 * completed. It does not wait for the rest, which may have been slowed to a crawl.
 */
void flood(void)
{
	struct order order = parse_order();
	struct tuning tuning = usual_tuning(order.type);
	tuning.traffic_class = ECN_CAPABLE;
	struct endpoint end = connect_endpoint(tuning);
	struct request request = { .opcode = order.opcode, .length = FLOOD_MESSAGE };
	printf("qpn %u\n", end.qp->qp_num);
	if (settings.client) {
		int completed = 0;
		int64_t deadline = now_ms() + order.number;
		for (int i = 0; i < QUEUE_DEPTH; i++)
			post(&end, request);
		for (; now_ms() < deadline; completed++) {
			expect_status(&end, IBV_WC_SUCCESS);
			post(&end, request);
		}
		printf("completed %d\n", completed);
	}
	barrier();
	/* Packets are still flowing, and those that leave while a process exits may not be counted. */
	CHECK(!ibv_destroy_qp(end.qp));
}
