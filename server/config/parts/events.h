/* log.remote and log.gelf.options */
struct udp_config {
    const char *host;
    int64_t port;
    const char *protocol; /* "udp4" or "udp6"; NULL for either. */
};

/* log.gelf */
struct gelf_config {
    bool enabled, events;
    const char *component, *hostname, *connection;
    int64_t lan_chunk_size, wan_chunk_size;
    struct udp_config target;
};

/* Webhooks are read from the tree, by server/event/webhooks.c. */
struct events_config {
    const char *log_format;
    struct udp_config remote; /* Off unless it has a port. */
    struct gelf_config gelf;
    bool history;
    int64_t history_age_ms, history_size;
    bool http_bounce;
    const char *http_bounce_url;
    const char *counter_prefix;
};
