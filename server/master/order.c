#include "server/master/order.h"

static void pack_account(const struct account *account, struct buf *out)
{
    wire_put_int(out, account->uid);
    wire_put_int(out, account->gid);
    wire_put_int(out, (int64_t)account->group_count);
    for (size_t i = 0; i < account->group_count; i++)
        wire_put_int(out, account->groups[i]);
}

/* A count of numbers, which the rest of the input must be able to hold. */
static size_t read_count(struct wire *in)
{
    return (size_t)wire_int_below(in, (int64_t)in->rest.len);
}

static void read_account(struct wire *in, struct account *account)
{
    account->uid = (uid_t)wire_int(in);
    account->gid = (gid_t)wire_int(in);
    account->group_count = read_count(in);
    if (account->group_count > 0)
        account->groups = xcalloc(account->group_count, sizeof(gid_t));
    for (size_t i = 0; i < account->group_count; i++)
        account->groups[i] = (gid_t)wire_int(in);
}

void order_pack(const struct order *order, struct buf *out)
{
    wire_put_int(out, order->role);
    wire_put_text(out, order->name);
    wire_put_text(out, order->title);
    wire_put_text(out, order->entry);
    wire_put_int(out, order->master);
    wire_put_int(out, order->queue_id_salt);
    pack_account(&order->account, out);
    wire_put_int(out, order->log_level);
    wire_put_int(out, order->log_format);
    wire_put_int(out, order->log_json);
    wire_put_raw(out, &order->gelf_address, sizeof order->gelf_address);
    wire_put_raw(out, &order->remote_log_address, sizeof order->remote_log_address);
    wire_put_raw(out, order->fds, sizeof order->fds);
    wire_put_int(out, (int64_t)order->listener_count);
    for (size_t i = 0; i < order->listener_count; i++)
        wire_put_int(out, order->listener_fds[i]);
    wire_put_span(out, order->settings);
    wire_put_span(out, order->files);
    wire_put_span(out, order->secrets);
    wire_put_span(out, order->closed_ports);
}

bool order_read(struct wire *in, struct order *order)
{
    *order = (struct order){ .role = (enum role)wire_int_below(in, ROLE_MASTER) };
    order->name = wire_text(in);
    order->title = wire_text(in);
    order->entry = null_if_empty(wire_text(in));
    order->master = (pid_t)wire_int(in);
    order->queue_id_salt = (uint32_t)wire_int(in);
    read_account(in, &order->account);
    order->log_level = (enum log_level)wire_int_below(in, LEVEL_DEBUG + 1);
    order->log_format = (enum log_format)wire_int_below(in, LOG_AS_SYSLOG + 1);
    order->log_json = wire_int(in) != 0;
    wire_raw(in, &order->gelf_address, sizeof order->gelf_address);
    wire_raw(in, &order->remote_log_address, sizeof order->remote_log_address);
    wire_raw(in, order->fds, sizeof order->fds);
    order->listener_count = read_count(in);
    order->listener_fds = xcalloc(order->listener_count + 1, sizeof(int));
    for (size_t i = 0; i < order->listener_count; i++)
        order->listener_fds[i] = (int)wire_int(in);
    order->settings = wire_span(in);
    order->files = wire_span(in);
    order->secrets = wire_span(in);
    order->closed_ports = wire_span(in);
    return wire_finished(in);
}
