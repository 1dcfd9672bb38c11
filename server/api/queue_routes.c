#include "server/api/forward.h"

const struct forwarded_route queue_routes[] = {
    { "GET", "/metrics", "metrics" },
    { 0 },
};
