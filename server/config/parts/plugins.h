/* What plugins."core/rspamd" and plugins."core/clamav" share. */
struct scanner_config {
    struct text_list interfaces, ignore_origins;
    const char *on_failure; /* "accept" or "defer". */
    int64_t timeout_ms;
};

struct rspamd_config {
    struct scanner_config scanner;
    const char *url;
    int64_t max_size;
    bool drop_spam, rewrite_subject, send_ip;
};

struct clamav_config {
    struct scanner_config scanner;
    const char *host;
    int64_t port;
};

struct http_config_config {
    const char *url;
    int64_t timeout_ms;
};

struct srs_config {
    const char *secret, *rewrite_domain;
    struct text_list exclude_domains;
};

struct limiter_config {
    const char *prefix;
    struct text_list per;
    int64_t limit, window_ms;
    bool debug;
};

struct loop_breaker_config {
    const char *secret, *algorithm, *field;
};
