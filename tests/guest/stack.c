/* How much of the caller's stack a post or a poll uses. */
#define _GNU_SOURCE
#include <sched.h>
#include <ucontext.h>

#include "guest.h"

enum { ALLOWED = 4096, PAINT = 0x5a };

static struct end a, b;
static char stack[1 << 17];
static void (*step)(void);
static char *top;

static void enter(void)
{
	top = __builtin_frame_address(0);
	step();
}

static size_t depth_of(void (*body)(void))
{
	ucontext_t caller, coroutine;
	memset(stack, PAINT, sizeof stack);
	CHECK(!getcontext(&coroutine));
	coroutine.uc_stack = (stack_t){ .ss_sp = stack, .ss_size = sizeof stack };
	coroutine.uc_link = &caller;
	step = body;
	makecontext(&coroutine, enter, 0);
	CHECK(!swapcontext(&caller, &coroutine));
	char *deepest = stack;
	while (*deepest == PAINT)
		deepest++;
	return top - deepest;
}

static enum ibv_wc_status spin(struct ibv_cq *cq)
{
	static struct ibv_wc wc;
	while (!ibv_poll_cq(cq, 1, &wc))
		;
	return wc.status;
}

static struct ibv_mr *near, *far;

static void every_request(void)
{
	static enum ibv_wr_opcode opcodes[] = { IBV_WR_RDMA_WRITE, IBV_WR_RDMA_READ, IBV_WR_SEND,
						IBV_WR_ATOMIC_FETCH_AND_ADD };
	static struct ibv_sge sge;
	static struct ibv_send_wr request, *bad;
	for (int i = 0; i < 240; i++) {
		bool is_atomic = i % 4 == 3;
		uint32_t length = is_atomic ? 8 : 1 << i / 4 % 20;
		sge = (struct ibv_sge){ (uintptr_t)near->addr, length, near->lkey };
		request = (struct ibv_send_wr){ .sg_list = &sge, .num_sge = 1, .opcode = opcodes[i % 4],
			.send_flags = length < 8 && i % 2 == 0 ? IBV_SEND_INLINE : 0,
			.wr.rdma = { (uintptr_t)far->addr, far->rkey } };
		if (is_atomic)
			request.wr.atomic.rkey = far->rkey;
		for (int j = 0; j < 4; j++) {
			if (request.opcode == IBV_WR_SEND)
				CHECK(!post_receive(&b, (struct ibv_sge){ (uintptr_t)far->addr, LARGE, far->lkey }));
			CHECK(!ibv_post_send(a.qp, &request, &bad));
		}
		for (int j = 0; j < 4; j++)
			CHECK(!spin(a.cq) && (request.opcode != IBV_WR_SEND || !spin(b.cq)));
	}
}

static void extended_requests(void)
{
	struct ibv_qp_ex *qp = ibv_qp_to_qp_ex(a.qp);
	for (int i = 0; i < 100; i++) {
		ibv_wr_start(qp);
		ibv_wr_rdma_write(qp, far->rkey, (uintptr_t)far->addr);
		ibv_wr_set_sge(qp, near->lkey, (uintptr_t)near->addr, 1 << i % 16);
		CHECK(!ibv_wr_complete(qp) && !spin(a.cq));
	}
}

/* It earns an explanation from within the poll. */
static void a_failure(void)
{
	CHECK(!post(&a, IBV_WR_RDMA_WRITE, buffer_of(&a, 8), b.buffer + LENGTH, b.mr->rkey));
	CHECK(spin(a.cq) == IBV_WC_REM_ACCESS_ERR);
}

CASE(posts_and_polls_use_less_than_4_kib_of_stack)
{
	/* On one CPU both ends share a shard, so the polling thread does the work of both. */
	cpu_set_t one;
	CPU_ZERO(&one);
	CPU_SET(sched_getcpu(), &one);
	CHECK(!sched_setaffinity(0, sizeof one, &one));
	connect_extended(&a, &b, IBV_QP_EX_WITH_RDMA_WRITE);
	near = lend(&a, map(LARGE, PROT_READ | PROT_WRITE), LARGE);
	far = lend(&b, map(LARGE, PROT_READ | PROT_WRITE), LARGE);
	size_t depths[3];
	depths[0] = depth_of(every_request);
	depths[1] = depth_of(extended_requests);
	depths[2] = depth_of(a_failure);
	printf("%zu, %zu and %zu bytes\n", depths[0], depths[1], depths[2]);
	CHECK(depths[0] < ALLOWED && depths[1] < ALLOWED && depths[2] < ALLOWED);
}
