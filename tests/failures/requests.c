/* Work requests that are out of range, or that change after or during the post. */
#include <limits.h>

#include "support.h"

static struct ibv_send_wr write_request(struct ibv_sge *sges, const struct end *to)
{
	return (struct ibv_send_wr){ .sg_list = sges, .num_sge = 1, .opcode = IBV_WR_RDMA_WRITE,
				     .wr.rdma = { (uintptr_t)to->buffer, to->mr->rkey } };
}

static bool is_refused(struct end *end, struct ibv_send_wr request)
{
	struct ibv_send_wr *bad = NULL;
	return ibv_post_send(end->qp, &request, &bad) && bad == &request;
}

CASE(a_request_out_of_range_is_refused_and_the_queue_pair_carries_on)
{
	const int counts[] = { -1, INT_MIN, 3, 33, INT_MAX };
	const int opcodes[] = { -1, IBV_WR_TSO, IBV_WR_DRIVER1, 16, 256 + IBV_WR_SEND, INT_MAX };
	const uint32_t inline_lengths[] = { LENGTH, INT_MAX, UINT32_MAX };
	struct end a = {}, b = {};
	connect_ends(&a, &b);
	/* The list ends at a page that cannot be read, so a count that is believed would fault. */
	size_t page = sysconf(_SC_PAGESIZE);
	char *pages = map(2 * page, PROT_READ | PROT_WRITE);
	CHECK(!mprotect(pages + page, page, PROT_NONE));
	struct ibv_sge *sges = (struct ibv_sge *)(pages + page) - 3;
	sges[0] = sges[1] = sges[2] = buffer_of(&a, 1);
	memset(a.buffer, 'x', LENGTH);

	for (size_t i = 0; i < COUNT(counts); i++) {
		struct ibv_send_wr request = write_request(sges, &b);
		struct ibv_recv_wr *bad = NULL, receive = { .sg_list = sges, .num_sge = counts[i] };
		request.num_sge = counts[i];
		CHECK(is_refused(&a, request));
		CHECK(ibv_post_recv(a.qp, &receive, &bad) && bad == &receive);
	}
	for (size_t i = 0; i < COUNT(opcodes); i++) {
		struct ibv_send_wr request = write_request(sges, &b);
		request.opcode = opcodes[i];
		CHECK(is_refused(&a, request));
	}
	for (size_t i = 0; i < COUNT(inline_lengths); i++) {
		struct ibv_send_wr request = write_request(sges, &b);
		request.send_flags = IBV_SEND_INLINE;
		/* With the second buffer's one byte, the last of these sums to zero in 32 bits. */
		request.num_sge = 2;
		sges[0].length = inline_lengths[i];
		CHECK(is_refused(&a, request));
	}
	CHECK(is_refused(&a, write_request(NULL, &b)));
	CHECK(!ibv_poll_cq(a.cq, 1, &(struct ibv_wc){}) && is_filled(b.buffer, LENGTH, 0));
	send_checked(&a, &b, 'y');
}

CASE(a_request_that_is_rewritten_after_the_post_is_carried_out_as_posted)
{
	struct end a = {}, b = {};
	connect_ends(&a, &b);
	char text[] = "inline";
	struct ibv_sge sges[] = { buffer_of(&a, 8), { (uintptr_t)text, sizeof text, 0 },
				  { (uintptr_t)b.buffer + 8, sizeof text, b.mr->lkey } };
	struct ibv_send_wr *bad, requests[] = {
		write_request(&sges[0], &b),
		{ .sg_list = &sges[1], .num_sge = 1, .opcode = IBV_WR_SEND, .send_flags = IBV_SEND_INLINE },
	};
	struct ibv_recv_wr *bad_receive, receive = { .wr_id = 3, .sg_list = &sges[2], .num_sge = 1 };
	requests[0].wr_id = 1, requests[1].wr_id = 2, requests[0].next = &requests[1];
	memset(a.buffer, 'x', LENGTH);

	/* A drained queue holds its requests, so the engine looks at them only after the rewrite. */
	move_to(a.qp, IBV_QPS_SQD);
	CHECK(!ibv_post_recv(b.qp, &receive, &bad_receive) && !ibv_post_send(a.qp, requests, &bad));
	memset(requests, 0xff, sizeof requests);
	memset(&receive, 0xff, sizeof receive);
	memset(sges, 0xff, sizeof sges);
	memset(text, 0xff, sizeof text);
	move_to(a.qp, IBV_QPS_RTS);

	for (uint64_t id = 1; id <= 3; id++) {
		struct ibv_wc wc = completion(id < 3 ? a.cq : b.cq);
		CHECK(wc.status == IBV_WC_SUCCESS && wc.wr_id == id);
	}
	CHECK(!strcmp(b.buffer, "xxxxxxxxinline") && is_filled(b.buffer + 15, LENGTH - 15, 0));
}

static volatile struct ibv_send_wr changing;

/* A signal can strike between any two instructions of a post, however few processors there are. */
static void change(int number)
{
	static unsigned turn;
	volatile struct ibv_sge *sge = changing.sg_list;
	(void)number;
	turn++;
	changing.num_sge = turn % 4 == 1 ? INT_MAX : 1;
	sge->length = turn % 4 == 3 ? UINT32_MAX : 8;
}

CASE(a_request_that_changes_during_the_post_is_refused_or_sent_in_its_valid_form)
{
	static struct ibv_sge sge;
	struct end a = {}, b = {};
	int sent = 0, refused = 0;
	connect_ends(&a, &b);
	memset(a.buffer, 'x', LENGTH);
	sge = buffer_of(&a, 8);
	changing = write_request(&sge, &b);
	start_ticking(change);
	while (sent < 2000 || refused < 2000) {
		struct ibv_send_wr *bad;
		changing.send_flags = sent % 2 ? IBV_SEND_INLINE : 0;
		if (ibv_post_send(a.qp, (struct ibv_send_wr *)&changing, &bad)) {
			refused++;
		} else {
			CHECK(completion(a.cq).status == IBV_WC_SUCCESS);
			sent++;
		}
	}
	CHECK(is_filled(b.buffer, 8, 'x') && is_filled(b.buffer + 8, LENGTH - 8, 0));
}
