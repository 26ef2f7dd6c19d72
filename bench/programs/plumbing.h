/* What the benchmark's programs share: clocks, and connections over TCP and rdma_cm. */
#pragma once

#include <err.h>
#include <netinet/in.h>
#include <rdma/rdma_cma.h>
#include <time.h>

#define CHECK(condition) ((condition) ? (void)0 : err(1, "%s", #condition))

double seconds_on(clockid_t clock);
double now(void);

struct sockaddr_in parse_address(const char *ipv4, const char *port);

/* Both ends of a TCP connection have Nagle's algorithm off. A listener announces "ready". */
int tcp_listen(struct sockaddr_in address);
int tcp_accept(int listener);
int tcp_connect(struct sockaddr_in address);

/* Where a client may write. */
struct grant {
	uint64_t address, key;
};

enum { FOREVER = -1 };

/*
 * Announces "ready", and accepts until `count` connections are established. `prepare` gives each
 * its QP, and returns the memory to grant to the client, if any.
 */
void cm_serve(struct sockaddr_in address, int count, struct ibv_mr *(*prepare)(struct rdma_cm_id *));

/* A client resolves, creates a QP, and connects. */
struct rdma_cm_id *cm_resolve(struct sockaddr_in address);
struct grant cm_connect(struct rdma_cm_id *id);
void cm_disconnect(struct rdma_cm_id *id);

/* An RC QP in the process's one protection domain, as is what `register_memory` returns. */
void create_qp(struct rdma_cm_id *id, struct ibv_cq *cq, int sends, int receives);
struct ibv_mr *register_memory(struct rdma_cm_id *id, void *memory, size_t length);

/* A signalled WRITE or READ of the whole of `mr`. */
void post_rdma(struct ibv_qp *qp, enum ibv_wr_opcode opcode, uint64_t wr_id, struct ibv_mr *mr,
	       struct grant grant);

/* Like ibv_poll_cq, but any failure ends the program. */
int poll_successes(struct ibv_cq *cq, int most, struct ibv_wc *completions);
