/* Connected transfers that must succeed, with every byte checked. */
#include "scenario.h"

#include <arpa/inet.h>
#include <stdlib.h>
#include <string.h>

/* An odd offset, with room on both sides to see stray writes. */
enum { OFFSET = 67, MARGIN = 64 };

static bool is_send(enum ibv_wr_opcode opcode)
{
	return opcode == IBV_WR_SEND || opcode == IBV_WR_SEND_WITH_IMM;
}

enum ibv_wc_opcode completion_of(enum ibv_wr_opcode opcode)
{
	if (opcode == IBV_WR_RDMA_READ)
		return IBV_WC_RDMA_READ;
	return is_send(opcode) ? IBV_WC_SEND : IBV_WC_RDMA_WRITE;
}

/* Moves one message. A plain WRITE needs RC, where its completion means that it arrived. */
void transfer(struct endpoint *end, enum ibv_wr_opcode opcode, uint32_t length)
{
	static uint32_t seed = 0x80c0ffee;
	bool immediate = opcode == IBV_WR_SEND_WITH_IMM || opcode == IBV_WR_RDMA_WRITE_WITH_IMM;
	bool receives = !settings.client && (is_send(opcode) || immediate);
	bool source = settings.client != (opcode == IBV_WR_RDMA_READ);
	uint8_t *message = end->buffer + OFFSET;

	step("opcode %d with %u bytes", opcode, length);
	seed++;
	memset(end->buffer, 0, OFFSET + length + MARGIN);
	if (source)
		fill(message, length, seed);
	if (receives)
		post_receive(end, OFFSET, length + MARGIN);
	barrier();

	if (settings.client) {
		post(end, (struct request){ .opcode = opcode, .offset = OFFSET, .length = length,
					    .immediate = seed });
		expect(end, completion_of(opcode));
	}
	if (receives) {
		struct ibv_wc wc =
			expect(end, is_send(opcode) ? IBV_WC_RECV : IBV_WC_RECV_RDMA_WITH_IMM);
		CHECK_EQUAL(wc.byte_len, length);
		CHECK_EQUAL(!!(wc.wc_flags & IBV_WC_WITH_IMM), immediate);
		if (immediate)
			CHECK_EQUAL(ntohl(wc.imm_data), seed);
	}
	barrier();

	verify_untouched(end->buffer, OFFSET);
	verify(message, length, seed);
	verify_untouched(message + length, MARGIN);
}

static void at_every_size(enum ibv_qp_type type, enum ibv_wr_opcode opcode, uint32_t largest)
{
	uint32_t mtu = settings.mtu, sizes[] = { 0, 1, mtu - 1, mtu, mtu + 1, largest };
	struct endpoint end = connect_endpoint(usual_tuning(type));
	for (size_t i = 0; i < COUNT(sizes); i++)
		transfer(&end, opcode, sizes[i]);
	close_endpoint(&end);
}

void rc_send(void)
{
	at_every_size(IBV_QPT_RC, IBV_WR_SEND, MIB);
	at_every_size(IBV_QPT_RC, IBV_WR_SEND_WITH_IMM, MIB);
}

void rc_write(void)
{
	at_every_size(IBV_QPT_RC, IBV_WR_RDMA_WRITE, MIB);
	at_every_size(IBV_QPT_RC, IBV_WR_RDMA_WRITE_WITH_IMM, MIB);
}

void rc_read(void)
{
	at_every_size(IBV_QPT_RC, IBV_WR_RDMA_READ, MIB);
}

void uc_transfers(void)
{
	/* UC has no flow control, so the largest message must fit in every queue on the way. */
	const uint32_t largest = 32 * 1024 + 1;
	at_every_size(IBV_QPT_UC, IBV_WR_SEND, largest);
	at_every_size(IBV_QPT_UC, IBV_WR_SEND_WITH_IMM, largest);
	at_every_size(IBV_QPT_UC, IBV_WR_RDMA_WRITE_WITH_IMM, largest);
}

/* One SEND or READ of five packets, for the test to drop one of. */
void one_transfer(void)
{
	bool read = !strcmp(settings.argument, "read");
	struct endpoint end = connect_endpoint(usual_tuning(IBV_QPT_RC));
	transfer(&end, read ? IBV_WR_RDMA_READ : IBV_WR_SEND, 4 * settings.mtu + 1);
	close_endpoint(&end);
}

void psn_wrap(void)
{
	const enum ibv_wr_opcode opcodes[] = { IBV_WR_SEND, IBV_WR_RDMA_WRITE, IBV_WR_RDMA_READ };
	struct tuning tuning = usual_tuning(IBV_QPT_RC);
	tuning.first_psn = 0xfffffd;
	for (size_t i = 0; i < COUNT(opcodes); i++) {
		struct endpoint end = connect_endpoint(tuning);
		transfer(&end, opcodes[i], 6 * settings.mtu);
		transfer(&end, opcodes[i], 1);
		close_endpoint(&end);
	}
}

static uint64_t *word_at(struct endpoint *end, uint32_t offset)
{
	return (uint64_t *)(end->buffer + offset);
}

void rc_atomics(void)
{
	const uint64_t start = 0x01020304ffffffff, other = 0xf1e2d3c4b5a69788;
	const struct {
		bool swaps;
		uint64_t operand, swap, after;
	} steps[] = {
		{ false, 1, 0, start + 1 }, /* carries into the upper half */
		{ true, start, other, start + 1 }, /* differs, so changes nothing */
		{ true, start + 1, other, other },
		{ false, -other, 0, 0 },
	};
	struct endpoint end = connect_endpoint(usual_tuning(IBV_QPT_RC));
	uint64_t before = *word_at(&end, 8) = start;
	for (size_t i = 0; i < COUNT(steps); before = steps[i++].after) {
		step("atomic %zu", i);
		barrier();
		if (settings.client) {
			*word_at(&end, 8) = ~before;
			post(&end, (struct request){
				.opcode = steps[i].swaps ? IBV_WR_ATOMIC_CMP_AND_SWP :
							   IBV_WR_ATOMIC_FETCH_AND_ADD,
				.offset = 8, .length = 8,
				.compare_or_add = steps[i].operand, .swap = steps[i].swap });
			expect(&end, steps[i].swaps ? IBV_WC_COMP_SWAP : IBV_WC_FETCH_ADD);
		}
		barrier();
		CHECK_EQUAL(*word_at(&end, 8), settings.client ? before : steps[i].after);
	}
	close_endpoint(&end);
}

/* Posts a whole list of requests at once, each on a slot of its own, and checks the outcome. */
static void burst(struct endpoint *end, const enum ibv_wr_opcode *opcodes, uint32_t count,
		  uint32_t seed)
{
	const uint32_t slot = 4 * settings.mtu, length = 3 * settings.mtu + 1;
	memset(end->buffer, 0, count * slot);
	for (uint32_t i = 0; i < count; i++) {
		if (opcodes[i] == IBV_WR_ATOMIC_FETCH_AND_ADD)
			*word_at(end, i * slot) = settings.client ? 0 : seed + i;
		else if (settings.client != (opcodes[i] == IBV_WR_RDMA_READ))
			fill(end->buffer + i * slot, length, seed + i);
		else if (opcodes[i] == IBV_WR_SEND)
			post_receive(end, i * slot, slot);
	}
	barrier();

	for (uint32_t i = 0; settings.client && i < count; i++) {
		bool atomic = opcodes[i] == IBV_WR_ATOMIC_FETCH_AND_ADD;
		post(end, (struct request){ .opcode = opcodes[i], .offset = i * slot,
					    .length = atomic ? 8 : length, .compare_or_add = 1 });
	}
	for (uint32_t i = 0; i < count; i++) {
		bool atomic = opcodes[i] == IBV_WR_ATOMIC_FETCH_AND_ADD;
		enum ibv_wc_opcode done = atomic ? IBV_WC_FETCH_ADD : completion_of(opcodes[i]);
		step("completion %u of burst %u", i, seed);
		if (settings.client || opcodes[i] == IBV_WR_SEND)
			CHECK_EQUAL(expect(end, settings.client ? done : IBV_WC_RECV).wr_id, i * slot);
	}
	barrier();

	for (uint32_t i = 0; i < count; i++) {
		step("request %u (opcode %d) of burst %u", i, opcodes[i], seed);
		if (opcodes[i] == IBV_WR_ATOMIC_FETCH_AND_ADD)
			CHECK_EQUAL(*word_at(end, i * slot), seed + i + !settings.client);
		else
			verify(end->buffer + i * slot, length, seed + i);
	}
}

/* Bursts of every operation, to be run under loss. The argument is their number. */
void pipeline(void)
{
	const enum ibv_wr_opcode kinds[] = { IBV_WR_SEND, IBV_WR_ATOMIC_FETCH_AND_ADD,
					     IBV_WR_RDMA_WRITE, IBV_WR_RDMA_READ };
	enum ibv_wr_opcode opcodes[32];
	struct tuning tuning = usual_tuning(IBV_QPT_RC);
	tuning.timeout = 16;
	tuning.retries = 7;
	struct endpoint end = connect_endpoint(tuning);
	for (int round = 0; round < atoi(settings.argument); round++) {
		/* Each round has its own stride, so that every pair of kinds gets to be adjacent. */
		for (size_t i = 0; i < COUNT(opcodes); i++)
			opcodes[i] = kinds[(i * (round % 4 + 1) + i / 8) % COUNT(kinds)];
		burst(&end, opcodes, COUNT(opcodes), 1000 * (round + 1));
	}
	close_endpoint(&end);
}

/* A SEND, then a "read" or an "atomic", for the test to drop the answers to. */
void send_and_fetch(void)
{
	bool read = !strcmp(settings.argument, "read");
	enum ibv_wr_opcode opcodes[] = { IBV_WR_SEND,
					 read ? IBV_WR_RDMA_READ : IBV_WR_ATOMIC_FETCH_AND_ADD };
	struct tuning tuning = usual_tuning(IBV_QPT_RC);
	tuning.timeout = 17;
	struct endpoint end = connect_endpoint(tuning);
	burst(&end, opcodes, COUNT(opcodes), 1);
	close_endpoint(&end);
}

/* Kernel rxe rounds an agreed depth of 3 up, and keeps 4 READs in flight. */
void read_depth(void)
{
	enum ibv_wr_opcode opcodes[24];
	for (size_t i = 0; i < COUNT(opcodes); i++)
		opcodes[i] = IBV_WR_RDMA_READ;
	struct tuning tuning = usual_tuning(IBV_QPT_RC);
	tuning.read_depth = 3;
	struct endpoint end = connect_endpoint(tuning);
	burst(&end, opcodes, COUNT(opcodes), 1);
	close_endpoint(&end);
}

/* One READ at a time needs one responder resource. The argument is the requester's depth. */
void lone_read(void)
{
	const uint32_t sizes[] = { 0, 1, settings.mtu + 1, 65536, 65537, MIB, 4 * MIB + 1, 65537 };
	struct tuning tuning = usual_tuning(IBV_QPT_RC);
	tuning.read_depth = settings.client ? atoi(settings.argument) : 1;
	tuning.buffer_size = 5 * MIB;
	struct endpoint end = connect_endpoint(tuning);
	for (size_t i = 0; i < COUNT(sizes); i++)
		transfer(&end, IBV_WR_RDMA_READ, sizes[i]);
	close_endpoint(&end);
}

static struct ibv_mw *bind_window(struct endpoint *end, uint32_t length, uint32_t *key)
{
	struct ibv_mw *window = ibv_alloc_mw(end->pd, IBV_MW_TYPE_2);
	CHECK(window);
	*key = ibv_inc_rkey(window->rkey);
	struct ibv_send_wr *refused, bind = {
		.opcode = IBV_WR_BIND_MW,
		.send_flags = IBV_SEND_SIGNALED,
		.bind_mw = { window, *key,
			     { end->mr, (uintptr_t)end->buffer, length, IBV_ACCESS_REMOTE_WRITE } },
	};
	CHECK_EQUAL(ibv_post_send(end->qp, &bind, &refused), 0);
	expect(end, IBV_WC_BIND_MW);
	return window;
}

void send_with_invalidate(void)
{
	struct tuning tuning = usual_tuning(IBV_QPT_RC);
	tuning.access |= IBV_ACCESS_MW_BIND;
	struct endpoint end = connect_endpoint(tuning);
	uint32_t key = 0;
	struct ibv_mw *window = settings.client ? NULL : bind_window(&end, 4096, &key);
	end.peer.rkey = exchange(key);
	transfer(&end, IBV_WR_RDMA_WRITE, 100);

	step("invalidation");
	if (settings.client) {
		post(&end, (struct request){ .opcode = IBV_WR_SEND_WITH_INV, .length = 8,
					     .immediate = end.peer.rkey });
		expect(&end, IBV_WC_SEND);
		post(&end, (struct request){ .opcode = IBV_WR_RDMA_WRITE, .length = 8 });
		expect_status(&end, IBV_WC_REM_ACCESS_ERR);
	} else {
		post_receive(&end, 0, 8);
		struct ibv_wc wc = expect(&end, IBV_WC_RECV);
		CHECK(wc.wc_flags & IBV_WC_WITH_INV || strcmp(settings.argument, "flagged"));
		CHECK_EQUAL(wc.invalidated_rkey, key);
	}
	barrier();
	CHECK(!window || !ibv_dealloc_mw(window));
	close_endpoint(&end);
}

void atomic_write(void)
{
	const uint64_t value = 0x1122334455667788;
	struct tuning tuning = usual_tuning(IBV_QPT_RC);
	tuning.extended_operations = IBV_QP_EX_WITH_ATOMIC_WRITE;
	struct endpoint end = connect_endpoint(tuning);
	if (settings.client) {
		struct ibv_qp_ex *qp = ibv_qp_to_qp_ex(end.qp);
		ibv_wr_start(qp);
		qp->wr_flags = IBV_SEND_SIGNALED;
		ibv_wr_atomic_write(qp, end.peer.rkey, end.peer.address + 8, &value);
		CHECK_EQUAL(ibv_wr_complete(qp), 0);
		expect_status(&end, IBV_WC_SUCCESS);
	}
	barrier();
	if (!settings.client)
		CHECK_EQUAL(*word_at(&end, 8), value);
	close_endpoint(&end);
}
