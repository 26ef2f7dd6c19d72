/* Programs to make fail, and to count the traffic of. */
#include "twins.h"

#include <signal.h>

CASE(print_the_outcome_of_four_registrations_and_posts)
{
	struct end a = { 0 }, b = { 0 };
	connect_ends(&a, &b);
	for (int i = 0; i < 4; i++)
		printf("%d ", ibv_reg_mr(a.pd, a.buffer, 1, 0) ? 0 : errno);
	for (int i = 0; i < 4; i++)
		printf("%d ", post_receive(&a, buffer_of(&a, 1)));
}

CASE(write_8_kib_and_be_killed)
{
	struct end a = { 0 }, b = { 0 };
	connect_ends(&a, &b);
	CHECK(write_to(&a, LENGTH, b.buffer, b.mr->rkey) == IBV_WC_SUCCESS);
	raise(SIGKILL);
}

CASE(write_8_kib)
{
	struct end a = { 0 }, b = { 0 };
	connect_ends(&a, &b);
	CHECK(write_to(&a, LENGTH, b.buffer, b.mr->rkey) == IBV_WC_SUCCESS);
}

/* Each letter on stdin is a step, and gets one numbered line. */
CASE(obey_letters)
{
	struct end a = { 0 }, b = { 0 };
	struct ibv_async_event event;
	struct ibv_port_attr port;
	for (int letter, line = 0; (letter = getchar()) != EOF; line++) {
		switch (letter) {
		case 'c':
			a.qp = b.qp = NULL;
			connect_ends(&a, &b);
			CHECK(!post_receive(&a, buffer_of(&a, 1)));
			printf("%d: %#x\n", line, a.qp->qp_num);
			break;
		case 'w':
			CHECK(!post(&a, IBV_WR_RDMA_WRITE, buffer_of(&a, 64), b.buffer, b.mr->rkey));
			/* fall through */
		case 'p':
			printf("%d: %s\n", line, ibv_wc_status_str(completion(a.cq).status));
			break;
		case 'e':
			CHECK(!ibv_get_async_event(a.context, &event) && !ibv_query_port(a.context, 1, &port));
			ibv_ack_async_event(&event);
			printf("%d: %s, %s\n", line, ibv_event_type_str(event.event_type),
			       ibv_port_state_str(port.state));
		}
	}
}
