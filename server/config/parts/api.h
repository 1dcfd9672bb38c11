/* api */
struct api_config {
    bool enabled, maildrop, console;
    const char *host; /* NULL for all addresses. */
    int64_t port;
    const char *user, *pass;
    const char *hostname;
    struct text_list allowed_hosts;
    struct text_list tokens, read_tokens, send_tokens;
    const char *token_file;
    const char *tls_key, *tls_cert; /* A path, or PEM text if it holds a newline. */
    bool secured;
    int64_t max_size; /* 0 for no limit. */
    int64_t max_clients, max_buffered, timeout_ms, idempotency_ttl_ms;
    bool limit_recipients; /* plugins."core/api-send" */
    int64_t max_recipients;
};
