/* Bytes that show when any of them is missing, moved or from another message. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

#define CHECK(condition) \
	((condition) ? (void)0 : (printf("%s:%d: %s\n", __FILE__, __LINE__, #condition), exit(1)))

static inline uint8_t pattern(size_t offset, uint32_t seed)
{
	return (uint32_t)((offset + seed * 7919) * 2654435761u) >> 24 | 1;
}

static inline void fill(uint8_t *bytes, size_t length, uint32_t seed)
{
	for (size_t i = 0; i < length; i++)
		bytes[i] = pattern(i, seed);
}

static inline bool holds(const uint8_t *bytes, size_t length, uint32_t seed)
{
	for (size_t i = 0; i < length; i++)
		if (bytes[i] != pattern(i, seed))
			return false;
	return true;
}
