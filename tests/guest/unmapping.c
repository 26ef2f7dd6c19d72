/* Registered memory that goes away, or gives its addresses to something else. */
#define _GNU_SOURCE
#include <malloc.h>
#include <sys/shm.h>
#include <sys/syscall.h>

#include "guest.h"

#define READ_WRITE (PROT_READ | PROT_WRITE)
#define ANONYMOUS (MAP_PRIVATE | MAP_ANONYMOUS)

/* These two go behind the C library's back, so that nothing reports them. */
static void unmap_unseen(void *place, size_t length)
{
	CHECK(!syscall(SYS_munmap, place, length));
}

static void map_unseen(void *place, size_t length)
{
#ifdef SYS_mmap2
	long number = SYS_mmap2;
#else
	long number = SYS_mmap;
#endif
	CHECK(syscall(number, place, length, READ_WRITE, ANONYMOUS | MAP_FIXED, -1L, 0L) == (long)place);
}

static char *page_after(void *address)
{
	return (char *)(((uintptr_t)address | (getpagesize() - 1)) + 1);
}

/* Whatever now has the addresses must be left alone. */
static void check_spared(struct end *end, struct ibv_mr *mr, char *place)
{
	CHECK(write_anew(end, mr, place, 64) == IBV_WC_REM_ACCESS_ERR && is_filled(place, 64, 0));
}

static void reuse_and_check(struct end *end, struct ibv_mr *mr, char *place)
{
	map_unseen(place, getpagesize());
	check_spared(end, mr, place);
}

/* The same memory as the peer's, and as the local buffer, of each kind of request. */
static void check_every_access_fails(struct end *b, struct ibv_mr *mr)
{
	enum ibv_wr_opcode opcodes[] = { IBV_WR_RDMA_WRITE, IBV_WR_RDMA_READ, IBV_WR_SEND,
					 IBV_WR_ATOMIC_FETCH_AND_ADD };
	struct end a = {};
	for (size_t i = 0; i < 2 * COUNT(opcodes); i++) {
		enum ibv_wr_opcode opcode = opcodes[i / 2];
		bool is_local = i % 2, is_atomic = opcode == IBV_WR_ATOMIC_FETCH_AND_ADD;
		a.qp = b->qp = NULL;
		connect_ends(&a, b);
		uint32_t length = is_atomic ? 8 : LENGTH;
		struct ibv_sge gone = { (uintptr_t)mr->addr, length, mr->lkey }, sound = buffer_of(&a, length);
		struct end *from = is_local ? b : &a, *to = is_local ? &a : b;
		struct ibv_mr *target = is_local ? a.mr : mr;
		struct ibv_send_wr *bad, request = { .sg_list = is_local ? &gone : &sound, .num_sge = 1,
			.opcode = opcode, .wr.rdma = { (uintptr_t)target->addr, target->rkey } };
		if (is_atomic)
			request.wr.atomic.rkey = target->rkey;
		if (opcode == IBV_WR_SEND)
			CHECK(!post_receive(to, is_local ? sound : gone));
		CHECK(!ibv_post_send(from->qp, &request, &bad));
		CHECK(completion(from->cq).status == (is_local		    ? IBV_WC_LOC_PROT_ERR :
						      opcode == IBV_WR_SEND ? IBV_WC_REM_OP_ERR :
									      IBV_WC_REM_ACCESS_ERR));
		if (opcode == IBV_WR_SEND && !is_local)
			CHECK(completion(to->cq).status == IBV_WC_LOC_PROT_ERR);
		CHECK(!ibv_destroy_qp(a.qp) && !ibv_destroy_qp(b->qp));
	}
	CHECK(write_anew(b, b->mr, b->buffer, LENGTH) == IBV_WC_SUCCESS);
	CHECK(!ibv_dereg_mr(mr));
}

static struct ibv_mr *new_region(struct end *end, size_t length)
{
	*end = open_end();
	return lend(end, map(length, READ_WRITE), length);
}

CASE(every_access_to_unmapped_memory_fails)
{
	struct end end;
	struct ibv_mr *mr = new_region(&end, LENGTH);
	CHECK(!munmap(mr->addr, LENGTH));
	check_every_access_fails(&end, mr);
}

CASE(every_access_to_protected_memory_fails)
{
	struct end end;
	struct ibv_mr *mr = new_region(&end, LENGTH);
	CHECK(!mprotect(mr->addr, LENGTH, PROT_NONE));
	check_every_access_fails(&end, mr);
}

CASE(every_access_to_a_truncated_file_fails)
{
	struct end end = open_end();
	int file = memfd_create("region", 0);
	CHECK(!ftruncate(file, LENGTH));
	struct ibv_mr *mr = lend(&end, mmap(NULL, LENGTH, READ_WRITE, MAP_SHARED, file, 0), LENGTH);
	CHECK(!ftruncate(file, 0));
	check_every_access_fails(&end, mr);
}

CASE(a_fault_in_the_middle_of_a_long_message_fails_it_at_either_end)
{
	for (int is_source = 0; is_source < 2; is_source++) {
		struct end a, b;
		struct ibv_mr *from = new_region(&a, LARGE), *to = new_region(&b, LARGE);
		connect_ends(&a, &b);
		char *middle = (char *)(is_source ? from : to)->addr + LARGE / 2;
		CHECK(!mprotect(middle, getpagesize(), PROT_NONE));
		struct ibv_sge all = { (uintptr_t)from->addr, LARGE, from->lkey };
		CHECK(!post(&a, IBV_WR_RDMA_WRITE, all, to->addr, to->rkey));
		CHECK(completion(a.cq).status == (is_source ? IBV_WC_LOC_PROT_ERR : IBV_WC_REM_ACCESS_ERR));
	}
}

CASE(an_unreliable_write_to_unmapped_memory_is_dropped)
{
	struct end end;
	struct ibv_mr *mr = new_region(&end, LENGTH);
	struct ibv_qp_init_attr_ex attributes = rc_attributes(&end);
	attributes.qp_type = IBV_QPT_UC;
	create_qp(&end, attributes);
	to_init(end.qp);
	struct ibv_qp_attr attr = { .qp_state = IBV_QPS_RTR, .path_mtu = IBV_MTU_1024,
				    .dest_qp_num = end.qp->qp_num, .ah_attr = own_address(end.context) };
	CHECK(!ibv_modify_qp(end.qp, &attr, IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN));
	attr.qp_state = IBV_QPS_RTS;
	CHECK(!ibv_modify_qp(end.qp, &attr, IBV_QP_STATE | IBV_QP_SQ_PSN));
	CHECK(!munmap(mr->addr, LENGTH));
	*end.buffer = 'x';
	CHECK(!write_to(&end, 64, mr->addr, mr->rkey) && !write_to(&end, 1, end.buffer + 1, end.mr->rkey));
	while (!__atomic_load_n(end.buffer + 1, __ATOMIC_ACQUIRE))
		usleep(100);
}

CASE(a_mapping_that_follows_munmap_is_spared)
{
	struct end end;
	struct ibv_mr *mr = new_region(&end, LENGTH);
	CHECK(!munmap(mr->addr, LENGTH));
	reuse_and_check(&end, mr, mr->addr);
	/* It can be registered in its own right. */
	CHECK(write_anew(&end, lend(&end, mr->addr, 64), mr->addr, 64) == IBV_WC_SUCCESS);
}

CASE(a_mapping_that_replaces_a_region_is_spared)
{
	struct end end;
	struct ibv_mr *mr = new_region(&end, LENGTH);
	CHECK(mmap(mr->addr, LENGTH, READ_WRITE, ANONYMOUS | MAP_FIXED, -1, 0) == mr->addr);
	check_spared(&end, mr, mr->addr);
}

CASE(a_mapping_is_spared_though_the_unmapping_went_unseen)
{
	struct end end;
	struct ibv_mr *mr = new_region(&end, LENGTH);
	unmap_unseen(mr->addr, LENGTH);
	CHECK(mmap(mr->addr, LENGTH, READ_WRITE, ANONYMOUS, -1, 0) == mr->addr);
	check_spared(&end, mr, mr->addr);
}

CASE(a_shared_segment_in_the_place_of_another_is_spared)
{
	struct end end = open_end();
	int first = shmget(IPC_PRIVATE, LENGTH, 0600), second = shmget(IPC_PRIVATE, LENGTH, 0600);
	struct ibv_mr *mr = lend(&end, shmat(first, NULL, 0), LENGTH);
	CHECK(!shmctl(first, IPC_RMID, NULL) && !shmdt(mr->addr));
	void *place = shmat(second, mr->addr, 0);
	CHECK(!shmctl(second, IPC_RMID, NULL) && place == mr->addr);
	check_spared(&end, mr, (char *)place + LENGTH - 64);
}

CASE(mremap_takes_from_a_region_what_it_cuts_off_moves_or_replaces)
{
	struct end end;
	struct ibv_mr *mr = new_region(&end, LARGE), *other = lend(&end, map(LARGE, READ_WRITE), LARGE);
	char *memory = mr->addr;
	CHECK(mremap(memory, LARGE, LARGE / 2, 0) == memory);
	reuse_and_check(&end, mr, memory + LARGE / 2);
	CHECK(write_anew(&end, mr, memory + LARGE / 2 - 64, 64) == IBV_WC_SUCCESS);
	CHECK(mremap(memory, LARGE / 2, LARGE / 2, MREMAP_MAYMOVE | MREMAP_FIXED, other->addr) == other->addr);
	reuse_and_check(&end, mr, memory);
	check_spared(&end, other, other->addr);
}

CASE(a_large_block_that_is_freed_shrunk_or_moved_is_given_up)
{
	struct end end = open_end();
	CHECK(mallopt(M_MMAP_THRESHOLD, LARGE / 8));
	struct ibv_mr *mr = lend(&end, malloc(LARGE), LARGE);
	char *first = page_after(mr->addr), *late = first + LARGE / 2;
	void *block = realloc(mr->addr, LARGE / 4);
	reuse_and_check(&end, mr, late);
	CHECK(write_anew(&end, mr, first, 64) == IBV_WC_SUCCESS);
	/* The page that was just mapped keeps it from growing where it is. */
	CHECK(block = realloc(block, LARGE));
	reuse_and_check(&end, mr, first);

	mr = lend(&end, block, LARGE);
	first = page_after(block);
	free(block);
	reuse_and_check(&end, mr, first);
}

CASE(heap_that_is_trimmed_and_grows_again_is_spared)
{
	struct end end = open_end();
	CHECK(mallopt(M_MMAP_MAX, 0));
	struct ibv_mr *mr = lend(&end, malloc(16 * LARGE), 16 * LARGE);
	char *volatile late = (char *)mr->addr + 15 * LARGE;
	free(mr->addr);
	CHECK((char *)sbrk(0) < late);
	char *volatile again = calloc(16, LARGE);
	CHECK(again < late && late < again + 16 * LARGE);
	check_spared(&end, mr, late);
}

/* Registration caches count on this. */
CASE(a_block_that_is_freed_but_stays_in_the_heap_stays_registered)
{
	struct end end = open_end();
	struct ibv_mr *mr = lend(&end, malloc(200), 200);
	free(mr->addr);
	char *volatile again = malloc(200);
	CHECK(again == mr->addr);
	CHECK(write_anew(&end, mr, again, 200) == IBV_WC_SUCCESS && is_filled(again, 200, 'x'));
}

CASE(the_rest_of_a_partly_unmapped_region_goes_on_working)
{
	struct end end;
	size_t page = getpagesize();
	struct ibv_mr *mr = new_region(&end, 5 * page);
	char *memory = mr->addr;
	CHECK(munmap(memory + 1, page) && errno == EINVAL);
	CHECK(!munmap(memory + page, 1) && !munmap(memory + 3 * page, page));
	for (int i = 0; i < 5; i++)
		CHECK(write_anew(&end, mr, memory + (i + 1) * page - 64, 64) ==
		      (i % 2 ? IBV_WC_REM_ACCESS_ERR : IBV_WC_SUCCESS));
}

CASE(no_byte_lands_in_a_mapping_that_replaces_a_region_under_traffic)
{
	struct end a, b = open_end();
	struct ibv_mr *from = new_region(&a, LARGE);
	memset(from->addr, 'x', LARGE);
	for (int round = 0; round < 20; round++) {
		char *memory = map(LARGE, READ_WRITE);
		struct ibv_mr *to = lend(&b, memory, LARGE);
		a.qp = b.qp = NULL;
		connect_ends(&a, &b);
		for (int i = 0; i < 8; i++)
			CHECK(!post(&a, IBV_WR_RDMA_WRITE, (struct ibv_sge){ (uintptr_t)from->addr, LARGE, from->lkey },
				    memory, to->rkey));
		while (!__atomic_load_n(&memory[round * (LARGE / 32)], __ATOMIC_ACQUIRE))
			;
		CHECK(mmap(memory, LARGE, READ_WRITE, ANONYMOUS | MAP_FIXED, -1, 0) == memory);
		for (int i = 0; i < 8; i++)
			completion(a.cq);
		CHECK(is_filled(memory, LARGE, 0));
	}
}
