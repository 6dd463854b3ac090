#include "work.h"

FUNCTION void in_plugin(double seconds) { work(seconds); }
