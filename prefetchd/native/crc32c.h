#ifndef PREFETCHD_CRC32C_H
#define PREFETCHD_CRC32C_H

#include "bytes.h"

/* Builds the tables and picks the CPU's instructions unless `plain`. Returns their name. */
const char *crc32c_init(bool plain);

/* The CRC32C of the bytes that gave `crc` followed by these. Start from 0. */
extern uint32_t (*crc32c_extend)(uint32_t crc, const uint8_t *data, size_t size);

INLINE uint32_t crc32c_mask(uint32_t crc) { return ((crc >> 15) | (crc << 17)) + 0xa282ead8u; }

#endif
