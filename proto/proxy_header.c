#include "proto/proxy_header.h"

#include <arpa/inet.h>
#include <string.h>

#define V1_SIGNATURE SPAN("PROXY ")
#define V2_SIGNATURE SPAN("\r\n\r\n\0\r\nQUIT\n")

enum { V1_LIMIT = 107 };

/* The signature, version and command, family and transport, and the length of the rest. */
enum { V2_COMMAND_AT = 12, V2_FAMILY_AT = 13, V2_LENGTH_AT = 14, V2_FIXED_SIZE = 16 };
enum { V2_LOCAL = 0x20, V2_PROXY = 0x21 };
enum { V2_TCP4 = 0x11, V2_TCP6 = 0x21, V2_LAST_FAMILY = 3, V2_LAST_TRANSPORT = 2 };

static bool read_address(struct span text, int family, char address[INET6_ADDRSTRLEN])
{
    struct in6_addr bytes;
    return span_copy(address, INET6_ADDRSTRLEN, text) && strlen(address) == text.len &&
           inet_pton(family, address, &bytes) == 1;
}

static bool read_port(struct span text, uint16_t *port)
{
    uint64_t number;
    if (!span_to_u64(text, &number) || number > UINT16_MAX)
        return false;
    *port = (uint16_t)number;
    return true;
}

static bool read_v1_fields(struct span line, struct proxy_header *out)
{
    struct proxy_header server;
    struct span protocol = span_cut(&line, ' ');
    if (span_equal(protocol, SPAN("UNKNOWN")))
        return true;
    int family = span_equal(protocol, SPAN("TCP4")) ? AF_INET : AF_INET6;
    return (family == AF_INET || span_equal(protocol, SPAN("TCP6"))) &&
           read_address(span_cut(&line, ' '), family, out->address) &&
           read_address(span_cut(&line, ' '), family, server.address) &&
           read_port(span_cut(&line, ' '), &out->port) && read_port(line, &server.port);
}

static enum proxy_result read_v1(struct span *input, struct proxy_header *out)
{
    struct span window = span_head(*input, V1_LIMIT);
    const char *end = memchr(window.ptr, '\n', window.len);
    if (end == NULL)
        return window.len < V1_LIMIT ? PROXY_NEED_MORE : PROXY_MALFORMED;
    size_t size = (size_t)(end - window.ptr) + 1;
    if (end[-1] != '\r' ||
        !read_v1_fields(span_skip(span_head(window, size - 2), V1_SIGNATURE.len), out))
        return PROXY_MALFORMED;
    *input = span_skip(*input, size);
    return PROXY_COMPLETE;
}

static uint16_t big_endian(const unsigned char *bytes)
{
    return (uint16_t)(bytes[0] << 8 | bytes[1]);
}

/* Both addresses, then both ports, then extensions, which are skipped. */
static bool read_v2_client(unsigned kind, const unsigned char *block, size_t size,
                           struct proxy_header *out)
{
    if (kind != V2_TCP4 && kind != V2_TCP6)
        return kind >> 4 <= V2_LAST_FAMILY && (kind & 0xf) <= V2_LAST_TRANSPORT;
    size_t address_size = kind == V2_TCP4 ? sizeof(struct in_addr) : sizeof(struct in6_addr);
    if (size < 2 * (address_size + sizeof out->port))
        return false;
    inet_ntop(kind == V2_TCP4 ? AF_INET : AF_INET6, block, out->address, sizeof out->address);
    out->port = big_endian(block + 2 * address_size);
    return true;
}

static enum proxy_result read_v2(struct span *input, struct proxy_header *out)
{
    const unsigned char *bytes = (const unsigned char *)input->ptr;
    if (input->len < V2_FIXED_SIZE)
        return PROXY_NEED_MORE;
    unsigned command = bytes[V2_COMMAND_AT];
    size_t size = big_endian(bytes + V2_LENGTH_AT);
    if (command != V2_LOCAL && command != V2_PROXY)
        return PROXY_MALFORMED;
    if (input->len < V2_FIXED_SIZE + size)
        return PROXY_NEED_MORE;
    if (command == V2_PROXY &&
        !read_v2_client(bytes[V2_FAMILY_AT], bytes + V2_FIXED_SIZE, size, out))
        return PROXY_MALFORMED;
    *input = span_skip(*input, V2_FIXED_SIZE + size);
    return PROXY_COMPLETE;
}

static bool agrees_so_far(struct span input, struct span signature)
{
    return span_equal(span_head(input, signature.len), span_head(signature, input.len));
}

enum proxy_result proxy_header_read(struct span *input, struct proxy_header *out)
{
    *out = (struct proxy_header){ 0 };
    if (input->len == 0)
        return PROXY_NEED_MORE;
    if (agrees_so_far(*input, V1_SIGNATURE))
        return read_v1(input, out);
    return agrees_so_far(*input, V2_SIGNATURE) ? read_v2(input, out) : PROXY_MALFORMED;
}

static void append_big_endian(struct buf *out, size_t number)
{
    buf_append_byte(out, (char)(number >> 8));
    buf_append_byte(out, (char)number);
}

void proxy_header_write(const struct endpoint *source, const struct endpoint *target,
                        struct buf *out)
{
    buf_append(out, V2_SIGNATURE);
    buf_append_byte(out, V2_PROXY);
    buf_append_byte(out, target->any.sa_family == AF_INET ? V2_TCP4 : V2_TCP6);
    append_big_endian(out, 2 * (endpoint_bytes(target).len + sizeof(uint16_t)));
    buf_append(out, endpoint_bytes(source));
    buf_append(out, endpoint_bytes(target));
    append_big_endian(out, endpoint_port(source));
    append_big_endian(out, endpoint_port(target));
}
