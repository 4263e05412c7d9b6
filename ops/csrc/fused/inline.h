#pragma once

#define UNPOOLX_INLINE inline __attribute__((always_inline))
