/* libfabric keeps regions registered after their use, until its monitor sees them unmapped. */
#include <rdma/fi_domain.h>

#include "../guest.h"

void lose_registered_memory(void);

static uint64_t key_of(struct fid_domain *domain, char *memory)
{
	struct fid_mr *mr;
	CHECK(!fi_mr_reg(domain, memory, LARGE, FI_REMOTE_WRITE, 0, 0, 0, &mr, NULL));
	uint64_t key = fi_mr_key(mr);
	CHECK(!fi_close(&mr->fid));
	return key;
}

CASE(host)
{
	struct fi_info *info, *hints = fi_allocinfo();
	struct fid_fabric *fabric;
	struct fid_domain *domain;
	hints->fabric_attr->prov_name = strdup("verbs");
	hints->ep_attr->type = FI_EP_MSG;
	hints->mode = FI_RX_CQ_DATA;
	hints->domain_attr->mr_mode = FI_MR_LOCAL | FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY;
	CHECK(!fi_getinfo(FI_VERSION(1, 9), NULL, NULL, 0, hints, &info));
	CHECK(!fi_fabric(info->fabric_attr, &fabric, NULL) && !fi_domain(fabric, info, &domain, NULL));

	char *memory = map(LARGE, PROT_READ | PROT_WRITE);
	uint64_t key = key_of(domain, memory);
	lose_registered_memory();
	CHECK(key_of(domain, memory) == key);
	CHECK(!munmap(memory, LARGE));
	CHECK(mmap(memory, LARGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) == memory);
	CHECK(key_of(domain, memory) != key);
}
