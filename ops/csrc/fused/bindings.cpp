// Both sets of ops in one unit, since parsing torch's headers is most of what either takes to build.
#if defined(__GNUC__) && !defined(__clang__)
#pragma GCC optimize("O1")  // nothing here is hot
#endif

#include "conv/bindings.h"
#include "layers/bindings.h"
