/* The ibv_wr_* calls, and the domains. */
#include <fcntl.h>
#include <sys/wait.h>

#include "cases.h"

static void write_inline(struct ibv_qp_ex *qp, struct end *to, int offset, char *text)
{
	qp->wr_id = offset;
	ibv_wr_rdma_write(qp, to->mr->rkey, (uintptr_t)to->buffer + offset);
	ibv_wr_set_inline_data(qp, text, strlen(text));
}

/* says: ibv_wr_complete: .*inline */
CASE(a_batch_is_posted_whole_or_not_at_all)
{
	struct end a, b = {};
	struct ibv_qp_ex *qp = connect_extended(&a, &b, IBV_QP_EX_WITH_RDMA_WRITE);
	char too_long[2000] = {}, text[] = "kept";
	memset(too_long, 'x', sizeof too_long - 1);

	ibv_wr_start(qp);
	write_inline(qp, &b, 0, "aborted");
	ibv_wr_abort(qp);
	ibv_wr_start(qp);
	write_inline(qp, &b, 0, "before a bad one");
	write_inline(qp, &b, 0, too_long);
	CHECK(ibv_wr_complete(qp) == EINVAL);
	ibv_wr_start(qp);
	for (int i = 0; i < 100; i++)
		write_inline(qp, &b, 0, "too many");
	CHECK(ibv_wr_complete(qp) == ENOMEM);

	ibv_wr_start(qp);
	write_inline(qp, &b, 100, text);
	text[0] = 'w';
	write_inline(qp, &b, 104, text);
	CHECK(!ibv_wr_complete(qp) && completion(a.cq).wr_id == 100 && completion(a.cq).wr_id == 104);
	CHECK(!b.buffer[0] && !strcmp(b.buffer + 100, "keptwept"));
}

CASE(atomic_write_and_flush_complete)
{
	struct end a, b = {};
	struct ibv_qp_ex *qp = connect_extended(&a, &b, IBV_QP_EX_WITH_ATOMIC_WRITE | QP_EX_WITH_FLUSH);
	/* Where newer headers have `wr_flush`. */
	void (*flush)(struct ibv_qp_ex *, uint32_t, uint64_t, size_t, uint8_t, uint8_t);
	memcpy(&flush, (char *)qp + offsetof(struct ibv_qp_ex, wr_atomic_write) + sizeof flush, sizeof flush);

	ibv_wr_start(qp);
	ibv_wr_atomic_write(qp, b.mr->rkey, (uintptr_t)b.buffer, "8 bytes");
	flush(qp, b.mr->rkey, (uintptr_t)b.buffer, 8, 1, 0);
	CHECK(!ibv_wr_complete(qp));
	struct ibv_wc written = completion(a.cq), flushed = completion(a.cq);
	CHECK(!written.status && written.opcode == IBV_WC_ATOMIC_WRITE && !strcmp(b.buffer, "8 bytes"));
	CHECK(!flushed.status && (int)flushed.opcode == WC_FLUSH);
}

/* says: ibv_dealloc_td: .*in use */
CASE(a_parent_domain_shares_its_protection_domains_keys)
{
	struct end a = open_end(), b = {};
	struct ibv_td *td = ibv_alloc_td(a.context, &(struct ibv_td_init_attr){});
	struct ibv_parent_domain_init_attr attr = { .pd = a.pd, .td = td };
	CHECK(td && (a.pd = ibv_alloc_parent_domain(a.context, &attr)));
	connect_ends(&a, &b);
	CHECK(write_to(&a, 1, b.buffer, b.mr->rkey) == IBV_WC_SUCCESS && ibv_dealloc_td(td) == EBUSY);
	CHECK(!ibv_destroy_qp(a.qp) && !ibv_dealloc_pd(a.pd) && !ibv_dealloc_td(td));
}

static struct ibv_xrcd *open_xrcd(struct ibv_context *context, int flags)
{
	struct ibv_xrcd_init_attr attr = {
		.comp_mask = IBV_XRCD_INIT_ATTR_FD | IBV_XRCD_INIT_ATTR_OFLAGS,
		.fd = open("xrcd", O_RDONLY | O_CREAT, 0600),
		.oflags = flags,
	};
	return ibv_open_xrcd(context, &attr);
}

/* says: ibv_open_xrcd: .*another process */
CASE(an_xrc_domain_is_shared_within_a_process_and_refused_to_others)
{
	struct ibv_context *context = open_device();
	int status;
	REFUSED(open_xrcd(context, 0), ENOENT);
	struct ibv_xrcd *first = open_xrcd(context, O_CREAT), *second = open_xrcd(context, 0);
	CHECK(first && second);
	REFUSED(open_xrcd(context, O_CREAT | O_EXCL), EEXIST);

	struct ibv_qp *qp = ibv_create_qp_ex(context, &(struct ibv_qp_init_attr_ex){
		.qp_type = IBV_QPT_XRC_RECV, .comp_mask = IBV_QP_INIT_ATTR_XRCD, .xrcd = first });
	CHECK(qp);
	struct ibv_qp_open_attr attr = {
		.comp_mask = IBV_QP_OPEN_ATTR_NUM | IBV_QP_OPEN_ATTR_XRCD | IBV_QP_OPEN_ATTR_TYPE,
		.qp_num = qp->qp_num, .xrcd = second, .qp_type = IBV_QPT_XRC_RECV,
	};
	struct ibv_qp *opened = ibv_open_qp(context, &attr);
	CHECK(opened && opened->qp_num == qp->qp_num && !ibv_destroy_qp(qp));
	to_init(opened);

	if (!fork()) {
		struct ibv_context *other = open_device();
		REFUSED(open_xrcd(other, 0), EOPNOTSUPP);
		REFUSED(open_xrcd(other, O_CREAT | O_EXCL), EEXIST);
		CHECK(attr.xrcd = open_xrcd(other, O_CREAT));
		REFUSED(ibv_open_qp(other, &attr), EINVAL);
		exit(0);
	}
	CHECK(wait(&status) > 0 && status == 0);
	CHECK(!ibv_destroy_qp(opened) && !ibv_close_xrcd(first) && !ibv_close_xrcd(second));
	CHECK(open_xrcd(context, O_CREAT | O_EXCL));
}
