/* Mistakes get an error, never a crash. A `says:` comment is what the case must print on stderr. */
#include <sys/wait.h>

#include "cases.h"

/* says: ibv_alloc_pd: the device context is null */
CASE(null_handles_get_einval)
{
	struct end end = open_end();
	struct ibv_qp_init_attr qp = { .qp_type = IBV_QPT_RC };
	struct ibv_device_attr device;
	struct ibv_async_event event;
	struct ibv_qp_attr attr = {};
	struct ibv_cq *cq;
	void *cookie;

	REFUSED(ibv_alloc_pd(NULL), EINVAL);
	REFUSED(ibv_open_device(NULL), EINVAL);
	REFUSED(ibv_get_device_name(NULL), EINVAL);
	REFUSED(ibv_create_comp_channel(NULL), EINVAL);
	REFUSED(ibv_create_cq(NULL, 1, NULL, NULL, 0), EINVAL);
	REFUSED(ibv_reg_mr(NULL, end.buffer, 1, 0), EINVAL);
	REFUSED(ibv_create_qp(NULL, &qp), EINVAL);
	REFUSED(ibv_create_qp(end.pd, &qp), EINVAL);
	REFUSED(ibv_create_qp(end.pd, NULL), EINVAL);
	REFUSED(ibv_create_srq(end.pd, NULL), EINVAL);
	REFUSED(ibv_create_ah(end.pd, NULL), EINVAL);
	REFUSED(ibv_create_ah_from_wc(end.pd, NULL, NULL, 1), EINVAL);
	CHECK(ibv_query_device(NULL, &device) == EINVAL && ibv_query_device(end.context, NULL) == EINVAL);
	CHECK(ibv_modify_qp(NULL, &attr, 0) == EINVAL && ibv_query_qp(NULL, &attr, 0, &qp) == EINVAL);
	CHECK(ibv_dereg_mr(NULL) == EINVAL && ibv_dealloc_pd(NULL) == EINVAL);
	CHECK(ibv_destroy_qp(NULL) == EINVAL && ibv_destroy_cq(NULL) == EINVAL);
	CHECK(ibv_destroy_srq(NULL) == EINVAL && ibv_destroy_ah(NULL) == EINVAL);
	CHECK(ibv_destroy_comp_channel(NULL) == EINVAL && ibv_resize_cq(NULL, 1) == EINVAL);
	CHECK(ibv_attach_mcast(NULL, NULL, 0) == EINVAL && ibv_poll_cq(end.cq, 1, NULL) < 0);
	CHECK(ibv_get_cq_event(NULL, &cq, &cookie) == -1 && errno == EINVAL);
	CHECK(ibv_get_async_event(NULL, &event) == -1 && errno == EINVAL);
	CHECK(ibv_close_device(NULL) == -1 && errno == EINVAL);
	ibv_ack_cq_events(NULL, 1);
	ibv_ack_async_event(NULL);
	ibv_free_device_list(NULL);
}

CASE(objects_keep_their_context_alive)
{
	struct end a = {}, b = {};
	connect_ends(&a, &b);
	CHECK(!ibv_close_device(a.context) && !ibv_close_device(b.context));
	a.buffer[0] = 'x';
	CHECK(write_to(&a, 1, b.buffer, b.mr->rkey) == IBV_WC_SUCCESS && b.buffer[0] == 'x');
	CHECK(!strcmp(ibv_get_device_name(a.mr->context->device), "rxe0"));
	CHECK(!ibv_destroy_qp(a.qp) && !ibv_destroy_cq(a.cq));
	CHECK(!ibv_dereg_mr(a.mr) && !ibv_dealloc_pd(a.pd));
}

/* says: ibv_dealloc_pd: the protection domain is still in use */
CASE(an_object_in_use_is_not_destroyed)
{
	struct end a = {}, b = {};
	connect_ends(&a, &b);
	CHECK(ibv_dealloc_pd(a.pd) == EBUSY && ibv_destroy_cq(a.cq) == EBUSY);
	CHECK(write_to(&a, 1, b.buffer, b.mr->rkey) == IBV_WC_SUCCESS);
}

/* says: ibv_reg_mr.*mapped */
CASE(unmapped_or_wrongly_protected_memory_is_refused_at_once)
{
	struct end end = open_end();
	size_t page = sysconf(_SC_PAGESIZE);
	char *holed = map(3 * page, PROT_READ | PROT_WRITE), *read_only = map(page, PROT_READ);
	char *forbidden = map(page, PROT_NONE);
	CHECK(!munmap(holed + page, page));
	REFUSED(ibv_reg_mr(end.pd, holed, 3 * page, IBV_ACCESS_LOCAL_WRITE), EFAULT);
	REFUSED(ibv_reg_mr(end.pd, NULL, 64, 0), EFAULT);
	REFUSED(ibv_reg_mr(end.pd, forbidden, page, 0), EFAULT);
	REFUSED(ibv_reg_mr(end.pd, read_only, page, IBV_ACCESS_LOCAL_WRITE), EFAULT);
	CHECK(!ibv_reg_mr(end.pd, holed, SIZE_MAX, 0));
	CHECK(ibv_reg_mr(end.pd, read_only, page, IBV_ACCESS_REMOTE_READ));
}

/* says: ibv_modify_qp: RoCE needs a GID */
CASE(an_address_without_a_gid_is_refused)
{
	struct end end = open_end();
	struct ibv_qp_attr attr = { .qp_state = IBV_QPS_RTR, .path_mtu = IBV_MTU_1024, .ah_attr.port_num = 1 };
	create_qp(&end, rc_attributes(&end));
	to_init(end.qp);
	CHECK(ibv_modify_qp(end.qp, &attr, IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN |
			    IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER) == EINVAL);
	CHECK(end.qp->state == IBV_QPS_INIT);
}

/* says: no reply from 127.0.0.1 after 8 tries */
CASE(a_silent_peer_is_named)
{
	struct end a = {}, b = {};
	connect_ends(&a, &b);
	CHECK(!ibv_destroy_qp(b.qp));
	CHECK(write_to(&a, 1, b.buffer, b.mr->rkey) == IBV_WC_RETRY_EXC_ERR);
}

/* says: ibv_post_send: .*buffers */
CASE(a_list_is_posted_up_to_its_bad_request)
{
	struct end a = {}, b = {};
	connect_ends(&a, &b);
	struct ibv_sge sges[40] = { buffer_of(&a, 1) };
	struct ibv_send_wr *bad = NULL, first = {
		.wr_id = 1, .sg_list = sges, .num_sge = 1, .opcode = IBV_WR_RDMA_WRITE,
		.wr.rdma = { (uintptr_t)b.buffer, b.mr->rkey },
	}, second = first;
	first.next = &second;
	second.num_sge = 40;
	CHECK(ibv_post_send(a.qp, &first, &bad) == EINVAL && bad == &second);
	CHECK(completion(a.cq).wr_id == 1);
	second.num_sge = -1;
	CHECK(ibv_post_send(a.qp, &second, &bad) == EINVAL);
	second.num_sge = 1;
	second.opcode = 77;
	CHECK(ibv_post_send(a.qp, &second, NULL) == EINVAL);
}

CASE(probing_for_features_and_limits_is_silent)
{
	struct end end = open_end();
	struct ibv_qp_init_attr_ex attr = rc_attributes(&end);
	struct ibv_cq_init_attr_ex cq = { .cqe = 1, .wc_flags = IBV_WC_EX_WITH_FLOW_TAG };
	struct ibv_gid_entry entry;
	struct ibv_ece ece;

	REFUSED(ibv_reg_dmabuf_mr(end.pd, 0, 1, 0, -1, 0), EOPNOTSUPP);
	REFUSED(ibv_import_pd(end.context, 0), EOPNOTSUPP);
	REFUSED(ibv_alloc_null_mr(end.pd), EOPNOTSUPP);
	REFUSED(ibv_create_cq_ex(end.context, &cq), EOPNOTSUPP);
	CHECK(ibv_query_gid_ex(end.context, 1, 9, &entry, 0) == ENODATA);
	create_qp(&end, attr);
	CHECK(ibv_query_ece(end.qp, &ece) == EOPNOTSUPP);
	attr.cap.max_inline_data = 1 << 20;
	REFUSED(ibv_create_qp_ex(end.context, &attr), EINVAL);
	attr = rc_attributes(&end);
	attr.qp_type = IBV_QPT_RAW_PACKET;
	REFUSED(ibv_create_qp_ex(end.context, &attr), EOPNOTSUPP);
}

/* says: fork */
CASE(a_forked_child_gets_errors_and_can_start_afresh)
{
	struct end a = {}, b = {}, c = {}, d = {};
	int status;
	CHECK(!ibv_fork_init());
	connect_ends(&a, &b);
	if (!fork()) {
		CHECK(post(&a, IBV_WR_RDMA_WRITE, buffer_of(&a, 1), b.buffer, b.mr->rkey));
		ibv_destroy_qp(b.qp);
		ibv_dereg_mr(b.mr);
		ibv_close_device(b.context);
		connect_ends(&c, &d);
		exit(write_to(&c, 1, d.buffer, d.mr->rkey));
	}
	CHECK(wait(&status) > 0 && status == 0);
	a.buffer[0] = 'x';
	CHECK(write_to(&a, 1, b.buffer, b.mr->rkey) == IBV_WC_SUCCESS && b.buffer[0] == 'x');
}
