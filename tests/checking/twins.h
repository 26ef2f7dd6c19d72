/* A mistake and its right twin are one body: `cases NAME_wrong` and `cases NAME_right`. */
#pragma once

#include "../verbs/cases.h"

#include <stdbool.h>

#define TWINS(name)                                                                            \
	static void name(bool wrong);                                                          \
	CASE(name##_wrong) { name(true); }                                                     \
	CASE(name##_right) { name(false); }                                                    \
	static void name(bool wrong)

static inline void close_end(struct end *end)
{
	CHECK(!end->qp || !ibv_destroy_qp(end->qp));
	CHECK(!end->mr || !ibv_dereg_mr(end->mr));
	CHECK(!end->cq || !ibv_destroy_cq(end->cq));
	CHECK(!ibv_dealloc_pd(end->pd) && !ibv_close_device(end->context));
}

static inline void close_ends(struct end *a, struct end *b)
{
	close_end(a);
	close_end(b);
}
