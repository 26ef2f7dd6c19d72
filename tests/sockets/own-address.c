/* Lets the stock library's datagram rsockets work on RoCE, when it is preloaded.
 *
 * They make an address handle for their own queue pair from a LID alone, which RoCE refuses. This
 * gives that handle the GID at index $GID_INDEX, and changes nothing that goes on the wire.
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <infiniband/verbs.h>
#include <stdlib.h>

struct ibv_ah *ibv_create_ah(struct ibv_pd *pd, struct ibv_ah_attr *given)
{
	typeof(ibv_create_ah) *real = dlvsym(RTLD_NEXT, "ibv_create_ah", "IBVERBS_1.1");
	struct ibv_ah_attr attr = *given;
	if (!attr.is_global) {
		attr.is_global = 1;
		attr.grh.hop_limit = 64;
		attr.grh.sgid_index = atoi(getenv("GID_INDEX"));
		if (ibv_query_gid(pd->context, attr.port_num, attr.grh.sgid_index, &attr.grh.dgid))
			return NULL;
	}
	return real(pd, &attr);
}
