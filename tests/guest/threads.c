/* Threads that end, and forks at awkward moments. */
#include "guest.h"

static struct end left_open;
static int witness[2];

static void close_and_tell(void)
{
	close_end(&left_open);
	CHECK(write(witness[1], "x", 1) == 1);
}

static void leave_main_thread(void *unused)
{
	connect_ends(&left_open, &(struct end){});
	rdma_free_devices(rdma_get_devices(NULL));
	atexit(close_and_tell);
	pthread_exit(unused);
}

CASE(a_process_ends_with_its_last_own_thread_and_runs_its_exit_handlers_once)
{
	char told[2];
	CHECK(!pipe(witness));
	await_success(start_child(leave_main_thread, NULL));
	CHECK(!close(witness[1]) && read(witness[0], told, 2) == 1);
}

static pthread_t main_thread;

static void *do_everything(void *unused)
{
	CHECK(!pthread_join(main_thread, NULL));
	struct end a = {}, b = {};
	/* An engine that comes and goes must not end the process either. */
	for (int round = 0; round < 3; round++) {
		a = b = (struct end){};
		connect_ends(&a, &b);
		send_checked(&a, &b, 'a');
		struct ibv_mr *mr = ibv_reg_mr(b.pd, b.buffer, LENGTH, ALL_ACCESS | IBV_ACCESS_ON_DEMAND);
		CHECK(mr && write_to(&a, 8, b.buffer, mr->rkey) == IBV_WC_SUCCESS && !ibv_dereg_mr(mr));
		close_end(&a);
		close_end(&b);
	}
	struct rdma_cm_id *listener = start_listening();
	struct rdma_cm_id *client = start_connecting(rdma_create_event_channel());
	CHECK(!rdma_accept(with_qp(await_cm_event(listener, RDMA_CM_EVENT_CONNECT_REQUEST)), NULL));
	await_cm_event(client, RDMA_CM_EVENT_ESTABLISHED);
	CHECK(write(witness[1], "x", 1) == 1);
	return unused;
}

static void hand_over_to_a_thread(void *unused)
{
	main_thread = pthread_self();
	spawn(do_everything, NULL);
	pthread_exit(unused);
}

CASE(everything_works_after_the_main_thread_has_exited)
{
	CHECK(!pipe(witness));
	await_success(start_child(hand_over_to_a_thread, NULL));
	CHECK(!close(witness[1]) && read(witness[0], &(char){ 0 }, 1) == 1);
}

static void list_register_and_unmap(void *unused)
{
	(void)unused;
	struct end end = open_end();
	rdma_free_devices(rdma_get_devices(NULL));
	CHECK(!munmap(end.buffer, LENGTH) && !ibv_dereg_mr(end.mr));
	CHECK(!ibv_destroy_cq(end.cq) && !ibv_dealloc_pd(end.pd) && !ibv_close_device(end.context));
}

static void *keep_registering(void *unused)
{
	for (;;)
		list_register_and_unmap(unused);
	return unused;
}

CASE(a_child_that_is_forked_amid_first_calls_and_unmappings_can_make_its_own)
{
	spawn(keep_registering, NULL);
	for (int i = 0; i < 40; i++)
		await_success(start_child(list_register_and_unmap, NULL));
}
