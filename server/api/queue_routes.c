#include "server/api/forward.h"

const struct forwarded_route queue_routes[] = {
    /* ZoneMTA's. */
    { "GET", "/counter/:type/:zone", "counter" },
    { "GET", "/queued/:type/:zone", "queued" },
    { "GET", "/message/:id", "message" },
    { "PUT", "/message/:id/:seq", "retryMessage" },
    { "DELETE", "/message/:id/:seq", "deleteMessage" },
    { "GET", "/fetch/:id", "fetch" },
    { "GET", "/suppressionlist", "listSuppressed" },
    { "POST", "/suppressionlist", "suppress" },
    { "DELETE", "/suppressionlist", "unsuppress" },
    { "GET", "/blacklist", "blacklist" },
    { "GET", "/skipdomains/:zone", "skipDomains" },
    { "GET", "/internals", "internals" },

    { "GET", "/status", "status" },
    { "GET", "/status/series", "series" },
    { "GET", "/queue/messages", "search" },
    { "GET", "/queue/messages/:id", "show" },
    { "GET", "/queue/why/:id", "why" },
    { "POST", "/queue/actions/:action", "act" },
    { "GET", "/pauses", "listPauses" },
    { "PUT", "/pauses/:kind/:name", "pause" },
    { "DELETE", "/pauses/:kind/:name", "resume" },
    { "GET", "/history", "history" },
    { "GET", "/history/:id", "historyOf" },
    { "GET", "/nodes", "listNodes" },
    { "POST", "/nodes/:id/adopt", "adopt" },
    { 0 },
};
