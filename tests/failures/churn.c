/* Threads connect, post, fail, reset and destroy at random while packets and timers are in flight.
 *
 * Each buffer is freed the moment the engine has promised to leave it alone, so that valgrind
 * sees any later access. $LIFECYCLES says how many ends to destroy, and $SEED picks the choices.
 */
#include "support.h"

enum { THREADS = 4, LINKS = 6, SIZE = 32 << 10, DEPTH = 16 };

/* Each end of a link has its own lock, so one is torn down while the other is in use. */
static struct side {
	pthread_mutex_t lock;
	struct end end;
	unsigned posted;
	char *remote; /* Null unless connected. */
	uint32_t rkey;
} sides[2 * LINKS];

static atomic_int lifecycles_left, successes, flushes, errors;
static _Thread_local unsigned seed;

static unsigned below(unsigned limit)
{
	return rand_r(&seed) % limit;
}

static void add_region(struct end *end)
{
	CHECK(end->buffer = calloc(1, SIZE));
	CHECK(end->mr = ibv_reg_mr(end->pd, end->buffer, SIZE, ALL_ACCESS));
}

static void remove_region(struct end *end)
{
	CHECK(!ibv_dereg_mr(end->mr));
	free(end->buffer);
}

static void build(struct side *side)
{
	struct end *end = &side->end;
	CHECK(end->cq = ibv_create_cq(end->context, 2 * DEPTH, NULL, NULL, below(2)));
	add_region(end);
	create_qp(end, rc_attributes(end));
	side->posted = 0;
}

static void demolish(struct side *side)
{
	bool region_first = below(2);
	if (region_first)
		remove_region(&side->end);
	CHECK(!ibv_destroy_qp(side->end.qp) && !ibv_destroy_cq(side->end.cq));
	if (!region_first)
		remove_region(&side->end);
}

static void reap(struct side *side)
{
	struct ibv_wc wc;
	int count;
	while ((count = ibv_poll_cq(side->end.cq, 1, &wc)) > 0) {
		CHECK(side->posted-- > 0 && wc.qp_num == side->end.qp->qp_num);
		++*(!wc.status ? &successes : wc.status == IBV_WC_WR_FLUSH_ERR ? &flushes : &errors);
	}
	CHECK(count == 0);
}

static void reset(struct side *side)
{
	move_to(side->end.qp, IBV_QPS_RESET);
	reap(side);
	side->posted = 0;
}

/* Moving to the error state must bring back every request exactly once. */
static void flush(struct side *side)
{
	move_to(side->end.qp, IBV_QPS_ERR);
	for (reap(side); side->posted; reap(side))
		usleep(100);
}

static void post_some(struct side *side)
{
	const enum ibv_wr_opcode opcodes[] = { IBV_WR_SEND, IBV_WR_RDMA_WRITE, IBV_WR_RDMA_READ };
	struct end *end = &side->end;
	if (!side->remote)
		return;
	for (unsigned count = below(6); count && side->posted < DEPTH; count--, side->posted++) {
		/* One request in fifty names a key that does not exist. */
		uint32_t rkey = below(50) ? side->rkey : ~side->rkey;
		if (below(3))
			CHECK(!post(end, opcodes[below(3)], buffer_of(end, below(SIZE)), side->remote, rkey));
		else
			CHECK(!post_receive(end, buffer_of(end, SIZE)));
	}
}

/* The first end comes up while the second still sends for the old connection. Only a fresh PSN
 * keeps it from executing those requests, of which a bad one would fail it half-way to RTS.
 */
static void reconnect(struct side pair[2])
{
	uint32_t psn = below(1 << 24);
	for (int i = 0; i < 2; i++)
		pthread_mutex_lock(&pair[i].lock);
	for (int i = 0; i < 2; i++) {
		struct end *peer = &pair[!i].end;
		reset(&pair[i]);
		connect_to(pair[i].end.qp, peer->qp->qp_num, psn);
		pair[i].remote = peer->buffer;
		pair[i].rkey = peer->mr->rkey;
	}
	for (int i = 0; i < 2; i++) {
		post_some(&pair[i]);
		pthread_mutex_unlock(&pair[i].lock);
	}
}

static void disturb(struct side *side)
{
	unsigned choice = below(24);
	pthread_mutex_lock(&side->lock);
	if (choice == 0 && side->remote) {
		flush(side);
	} else if (choice == 1) {
		reset(side);
		side->remote = NULL;
	} else if (choice == 2) {
		remove_region(&side->end);
		add_region(&side->end);
	} else if (choice < 5) {
		demolish(side);
		build(side);
		side->remote = NULL;
		lifecycles_left--;
	} else {
		post_some(side);
		reap(side);
	}
	pthread_mutex_unlock(&side->lock);
}

static void *churn(void *first_seed)
{
	for (seed = (uintptr_t)first_seed; lifecycles_left > 0;) {
		if (below(8))
			disturb(&sides[below(COUNT(sides))]);
		else
			reconnect(&sides[2 * below(LINKS)]);
	}
	return NULL;
}

CASE(objects_are_torn_down_at_random_under_traffic)
{
	pthread_t threads[THREADS];
	struct ibv_context *context = open_device();
	struct ibv_pd *pd = ibv_alloc_pd(context);
	CHECK(pd && getenv("LIFECYCLES") && getenv("SEED"));
	lifecycles_left = atoi(getenv("LIFECYCLES"));
	for (size_t i = 0; i < COUNT(sides); i++) {
		sides[i] = (struct side){ .lock = PTHREAD_MUTEX_INITIALIZER, .end.context = context,
					  .end.pd = pd };
		build(&sides[i]);
	}
	for (uintptr_t i = 0; i < THREADS; i++)
		threads[i] = spawn(churn, (void *)(atoi(getenv("SEED")) + i));
	for (int i = 0; i < THREADS; i++)
		CHECK(!pthread_join(threads[i], NULL));
	for (size_t i = 0; i < COUNT(sides); i++)
		demolish(&sides[i]);
	CHECK(!ibv_dealloc_pd(pd) && !ibv_close_device(context));
	printf("%d requests succeeded, %d failed and %d were flushed\n", successes, errors, flushes);
	CHECK(successes && errors && flushes);
}
