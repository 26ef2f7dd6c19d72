/* Regions, windows and device memory. */
#include <dlfcn.h>
#include <sys/resource.h>

#include "cases.h"

CASE(any_ordinary_mapping_registers_with_no_locked_memory)
{
	static char global[64];
	char stack[64], *heap = malloc(64);
	struct end a = {}, b = {};
	FILE *file = tmpfile();
	CHECK(!setrlimit(RLIMIT_MEMLOCK, &(struct rlimit){ 0, 0 }));
	CHECK(file && !ftruncate(fileno(file), 64));
	char *mapped = mmap(NULL, 64, PROT_READ | PROT_WRITE, MAP_SHARED, fileno(file), 0);
	char *places[] = { global, stack, heap, mapped, map(1 << 28, PROT_READ | PROT_WRITE) };
	size_t lengths[] = { 64, 64, 64, 64, 1 << 28 };
	connect_ends(&a, &b);
	strcpy(a.buffer, "anywhere");
	for (int i = 0; i < 5; i++) {
		struct ibv_mr *mr = ibv_reg_mr(b.pd, places[i], lengths[i], ALL_ACCESS);
		char *last = places[i] + lengths[i] - 9;
		CHECK(mr && write_to(&a, 9, last, mr->rkey) == IBV_WC_SUCCESS && !strcmp(last, "anywhere"));
	}
}

CASE(a_region_can_be_known_by_other_addresses)
{
	struct end a = {}, b = {};
	connect_ends(&a, &b);
	struct ibv_mr *mr = ibv_reg_mr_iova(b.pd, b.buffer, LENGTH, 0x10000, ALL_ACCESS);
	a.buffer[0] = 'x';
	CHECK(mr && write_to(&a, 1, (void *)0x10005, mr->rkey) == IBV_WC_SUCCESS && b.buffer[5] == 'x');
}

/* says: ibv_reg_buf_mr: .*outside the buffer */
CASE(a_region_keeps_a_buffer_of_the_librarys_mapped)
{
	/* Newer than rdma-core 44, and what its successors' ibv_rc_pingpong uses. */
	void *library = dlopen("libibverbs.so", RTLD_NOW), *handle;
	char *(*alloc_buf)(struct ibv_pd *, size_t, void **) = dlsym(library, "ibv_alloc_buf");
	struct ibv_mr *(*reg_buf_mr)(struct ibv_pd *, void *, void *, size_t, int) = dlsym(library, "ibv_reg_buf_mr");
	void (*free_buf)(void *) = dlsym(library, "ibv_free_buf");
	struct end a = {}, b = {};
	connect_ends(&a, &b);
	char *buffer = alloc_buf(b.pd, 100, &handle);
	REFUSED(reg_buf_mr(b.pd, handle, buffer + 1, 100, ALL_ACCESS), EINVAL);
	REFUSED(reg_buf_mr(a.pd, handle, buffer, 100, ALL_ACCESS), EINVAL);
	struct ibv_mr *mr = reg_buf_mr(b.pd, handle, buffer, 100, ALL_ACCESS);
	free_buf(handle);
	a.buffer[0] = 'x';
	CHECK(mr && write_to(&a, 1, buffer, mr->rkey) == IBV_WC_SUCCESS && buffer[0] == 'x');
	CHECK(!ibv_dereg_mr(mr) && msync(buffer, 100, MS_ASYNC) && errno == ENOMEM);
}

/* says: not mapped */
CASE(an_on_demand_region_over_unmapped_memory_gives_an_error_completion)
{
	struct end a = {}, b = {};
	connect_ends(&a, &b);
	struct ibv_mr *all = ibv_reg_mr(b.pd, NULL, SIZE_MAX, ALL_ACCESS | IBV_ACCESS_ON_DEMAND);
	/* One page between two others, so that nothing else fits where it was. */
	size_t page = sysconf(_SC_PAGESIZE);
	char *later = map(3 * page, PROT_READ | PROT_WRITE) + page;
	CHECK(all);
	struct ibv_sge range = { (uintptr_t)later, page, all->lkey };
	CHECK(!ibv_advise_mr(b.pd, IBV_ADVISE_MR_ADVICE_PREFETCH_WRITE, IBV_ADVISE_MR_FLAG_FLUSH, &range, 1));
	unsigned char resident[1];
	CHECK(!mincore(later, page, resident) && resident[0] & 1);
	a.buffer[0] = 'x';
	CHECK(write_to(&a, 1, later, all->rkey) == IBV_WC_SUCCESS && later[0] == 'x');
	CHECK(!mprotect(later, page, PROT_NONE));
	CHECK(ibv_advise_mr(b.pd, IBV_ADVISE_MR_ADVICE_PREFETCH, IBV_ADVISE_MR_FLAG_FLUSH, &range, 1) == EFAULT);
	CHECK(!munmap(later, page));
	CHECK(write_to(&a, 1, later, all->rkey) == IBV_WC_REM_ACCESS_ERR);
	CHECK(await_event(b.context, IBV_EVENT_QP_ACCESS_ERR).element.qp == b.qp);
}

/* says: ibv_rereg_mr */
CASE(a_refused_re_registration_leaves_the_region_as_it_was)
{
	struct end a = {}, b = {};
	char *moved = map(LENGTH, PROT_READ | PROT_WRITE);
	connect_ends(&a, &b);
	a.buffer[0] = 'x';
	CHECK(ibv_rereg_mr(b.mr, IBV_REREG_MR_CHANGE_TRANSLATION, NULL, map(1, PROT_NONE), 1, 0) ==
	      IBV_REREG_MR_ERR_INPUT);
	CHECK(write_to(&a, 1, b.buffer, b.mr->rkey) == IBV_WC_SUCCESS && b.buffer[0] == 'x');
	CHECK(!ibv_rereg_mr(b.mr, IBV_REREG_MR_CHANGE_TRANSLATION, NULL, moved, LENGTH, 0));
	CHECK(b.mr->addr == moved && write_to(&a, 1, moved, b.mr->rkey) == IBV_WC_SUCCESS && *moved == 'x');
	CHECK(write_to(&a, 1, b.buffer, b.mr->rkey) == IBV_WC_REM_ACCESS_ERR);
}

/* says: ibv_dereg_mr */
CASE(a_bound_window_holds_its_region_and_grants_only_its_range)
{
	struct end a = {}, b = {};
	connect_ends(&a, &b);
	struct ibv_mw *window = ibv_alloc_mw(b.pd, IBV_MW_TYPE_1);
	struct ibv_mw_bind bind = { .bind_info = { b.mr, (uintptr_t)b.buffer + 8, 8, IBV_ACCESS_REMOTE_WRITE } };
	CHECK(window && !ibv_bind_mw(b.qp, window, &bind));
	struct ibv_wc bound = completion(b.cq);
	CHECK(bound.status == IBV_WC_SUCCESS && bound.opcode == IBV_WC_BIND_MW);
	CHECK(ibv_dereg_mr(b.mr) == EBUSY);
	CHECK(write_to(&a, 8, b.buffer + 8, window->rkey) == IBV_WC_SUCCESS);
	CHECK(write_to(&a, 9, b.buffer + 8, window->rkey) == IBV_WC_REM_ACCESS_ERR);
	CHECK(!ibv_dealloc_mw(window) && !ibv_dereg_mr(b.mr));
}

/* says: ibv_free_dm: .*in use */
CASE(device_memory_outlives_its_regions_and_is_given_back)
{
	struct end a = {}, b = {};
	struct ibv_device_attr_ex device;
	char copy[8];
	connect_ends(&a, &b);
	CHECK(!ibv_query_device_ex(b.context, NULL, &device));
	struct ibv_alloc_dm_attr everything = { .length = device.max_dm_size };
	struct ibv_dm *dm = ibv_alloc_dm(b.context, &everything);
	CHECK(dm);
	struct ibv_mr *mr = ibv_reg_dm_mr(b.pd, dm, 64, 8, ALL_ACCESS | IBV_ACCESS_ZERO_BASED);
	strcpy(a.buffer, "device!");
	CHECK(mr && write_to(&a, 8, NULL, mr->rkey) == IBV_WC_SUCCESS);
	CHECK(!ibv_memcpy_from_dm(copy, dm, 64, 8) && !strcmp(copy, "device!"));
	CHECK(ibv_free_dm(dm) == EBUSY);
	REFUSED(ibv_alloc_dm(b.context, &everything), ENOMEM);
	CHECK(!ibv_dereg_mr(mr) && !ibv_free_dm(dm) && ibv_alloc_dm(b.context, &everything));
}
