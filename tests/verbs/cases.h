/* Cases for libibverbs. Each runs in a process of its own: `cases NAME`. */
#pragma once

#include <errno.h>
#include <infiniband/verbs.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

void add_case(const char *name, void (*body)(void));

#define CASE(name)                                                                             \
	static void name(void);                                                                \
	__attribute__((constructor)) static void add_##name(void) { add_case(#name, name); }   \
	static void name(void)

#define CHECK(condition)                                                                       \
	do {                                                                                   \
		if (!(condition)) {                                                            \
			printf("%s:%d: %s (errno %d)\n", __FILE__, __LINE__, #condition, errno); \
			exit(1);                                                               \
		}                                                                              \
	} while (0)

/* For calls that return null and set errno. */
#define REFUSED(call, error) CHECK((errno = 0, !(call)) && errno == (error))

#define LENGTH 8192
#define ALL_ACCESS                                                                             \
	(IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ |           \
	 IBV_ACCESS_REMOTE_ATOMIC | IBV_ACCESS_MW_BIND | ACCESS_FLUSH_GLOBAL)

/* Newer than rdma-core 44's headers. */
enum { ACCESS_FLUSH_GLOBAL = 1 << 8, QP_EX_WITH_FLUSH = 1 << 11, WC_FLUSH = 8 };

/* One end of a connection, with LENGTH bytes of registered memory. */
struct end {
	struct ibv_context *context;
	struct ibv_pd *pd;
	struct ibv_cq *cq;
	struct ibv_qp *qp;
	struct ibv_mr *mr;
	char *buffer;
};

struct ibv_context *open_device(void);
char *map(size_t length, int protection);
/* An end without its queue pair. */
struct end open_end(void);
struct ibv_qp_init_attr_ex rc_attributes(const struct end *end);
void create_qp(struct end *end, struct ibv_qp_init_attr_ex attributes);
struct ibv_ah_attr own_address(struct ibv_context *context);
void to_init(struct ibv_qp *qp);
/* Both directions start at `psn`. */
void connect_to(struct ibv_qp *qp, uint32_t peer, uint32_t psn);
/* Opens whatever the two zeroed or partly built ends lack, and connects them. */
void connect_ends(struct end *a, struct end *b);
/* The same, with the ibv_wr_* calls for `a`. */
struct ibv_qp_ex *connect_extended(struct end *a, struct end *b, uint64_t operations);

struct ibv_sge buffer_of(const struct end *end, uint32_t length);
int post(struct end *end, enum ibv_wr_opcode opcode, struct ibv_sge sge, void *remote, uint32_t rkey);
int post_receive(struct end *end, struct ibv_sge sge);
struct ibv_wc completion(struct ibv_cq *cq);
/* Writes the first bytes of the end's buffer to the peer, and waits for the outcome. */
enum ibv_wc_status write_to(struct end *end, uint32_t length, void *remote, uint32_t rkey);
/* Waits for an event of this type, and acknowledges it and those before it. */
struct ibv_async_event await_event(struct ibv_context *context, enum ibv_event_type type);
