/* Small steps that the cases about queues and their events share. */
#pragma once

#include <poll.h>

#include "cases.h"

static inline struct ibv_comp_channel *use_channel(struct end *end)
{
	*end = open_end();
	struct ibv_comp_channel *channel = ibv_create_comp_channel(end->context);
	CHECK(channel && (end->cq = ibv_create_cq(end->context, 16, end, channel, 0)));
	return channel;
}

static inline int readable(int fd)
{
	return poll(&(struct pollfd){ .fd = fd, .events = POLLIN }, 1, 0);
}

/* For the changes of state that take no attributes. */
static inline void move_to(struct ibv_qp *qp, enum ibv_qp_state state)
{
	CHECK(!ibv_modify_qp(qp, &(struct ibv_qp_attr){ .qp_state = state }, IBV_QP_STATE));
}
