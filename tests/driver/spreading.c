/* Shards follow the process's CPUs and threads, not its completion vectors. */
#include "driver.h"

#include <sched.h>

static int cpus(void)
{
	cpu_set_t set;
	CHECK(!sched_getaffinity(0, sizeof set, &set));
	return CPU_COUNT(&set) < 16 ? CPU_COUNT(&set) : 16;
}

/* Makes 32 connected pairs with a queue for each end, and says how many shards they run on. */
static int shards_for(bool channels, bool vectors)
{
	for (int i = 0; i < 32; i++) {
		struct end ends[2] = { open_end(), open_end() };
		for (struct end *end = ends; end < ends + 2; end++) {
			struct ibv_comp_channel *channel = channels ? ibv_create_comp_channel(end->context) : NULL;
			int vector = vectors ? i % end->context->num_comp_vectors : 0;
			CHECK(end->cq = ibv_create_cq(end->context, 16, NULL, channel, vector));
		}
		connect_ends(ends, ends + 1);
		CHECK(!channels || !ibv_req_notify_cq(ends->cq, 0));
		send_checked(ends, ends + 1, i);
		send_checked(ends + 1, ends, i);
	}
	return shard_threads();
}

CASE(one_event_loop_has_one_shard_whatever_vectors_it_picks)
{
	CHECK(shards_for(true, true) == 1);
}

CASE(polled_queues_spread_over_the_cpus_without_being_asked)
{
	CHECK(shards_for(false, false) == cpus());
}

CASE(a_process_with_one_cpu_has_one_shard)
{
	use_one_cpu();
	CHECK(shards_for(false, true) == 1);
}
