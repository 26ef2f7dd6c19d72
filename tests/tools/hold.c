// hold PAIRS: makes some objects, says so, and destroys or ends with them at each line of input.
#include <assert.h>
#include <infiniband/verbs.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

static void pause_at(const char *stage)
{
	puts(stage);
	fflush(stdout);
	getchar();
}

int main(int argc, char **argv)
{
	static char memory[12345];
	assert(argc == 2);
	struct ibv_context *context = ibv_open_device(ibv_get_device_list(NULL)[0]);
	struct ibv_pd *pd = ibv_alloc_pd(context);
	struct ibv_mr *mr = ibv_reg_mr(pd, memory, sizeof(memory), 0);
	struct ibv_cq *cq = ibv_create_cq(context, 64, NULL, NULL, 0);
	struct ibv_srq *srq = ibv_create_srq(pd, &(struct ibv_srq_init_attr){ .attr = { 8, 1, 0 } });
	assert(mr && cq && srq);
	for (int made = 0; made < atoi(argv[1]); made++) {
		struct ibv_qp_init_attr wanted = {
			.send_cq = cq, .recv_cq = cq, .srq = srq, .qp_type = IBV_QPT_RC,
			.cap = { .max_send_wr = 1, .max_send_sge = 1 },
		};
		assert(ibv_create_qp(pd, &wanted));
	}
	// What a child does with its copies changes nothing.
	if (!fork())
		_exit(ibv_dereg_mr(mr));
	wait(NULL);
	pause_at("made");
	assert(!ibv_dereg_mr(mr));
	pause_at("deregistered");
}
