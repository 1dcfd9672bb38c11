#include "server/system/account.h"

#include <grp.h>
#include <linux/capability.h>
#include <pwd.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

static bool parse_id(const char *text, id_t *id)
{
    uint64_t number;
    if (!span_to_u64(span_of(text), &number) || number >= (id_t)-1)
        return false;
    *id = (id_t)number;
    return true;
}

static bool find_group(const char *name, gid_t *gid)
{
    const struct group *group = getgrnam(name);
    if (group == NULL)
        return parse_id(name, gid);
    *gid = group->gr_gid;
    return true;
}

static void list_groups(struct account *account, const struct passwd *user)
{
    int count = 1;
    account->groups = xmalloc(sizeof(gid_t));
    account->groups[0] = account->gid;
    while (user != NULL && getgrouplist(user->pw_name, account->gid, account->groups, &count) < 0)
        account->groups = xreallocarray(account->groups, (size_t)count, sizeof(gid_t));
    account->group_count = (size_t)count;
}

bool account_find(struct account *account, const struct config *config, struct buf *error)
{
    *account = (struct account){ .uid = geteuid(), .gid = getegid() };
    if (config->group != NULL && !find_group(config->group, &account->gid)) {
        buf_printf(error, "group: there is no group \"%s\"\n", config->group);
        return false;
    }
    const struct passwd *user = config->user != NULL ? getpwnam(config->user) : NULL;
    if (config->user != NULL && user == NULL) {
        if (!parse_id(config->user, &account->uid)) {
            buf_printf(error, "user: there is no user \"%s\"\n", config->user);
            return false;
        }
        user = getpwuid(account->uid);
        if (user == NULL && config->group == NULL && account->uid != geteuid()) {
            buf_printf(error, "user: %s has no account, so group must be set\n", config->user);
            return false;
        }
    }
    if (user != NULL)
        account->uid = user->pw_uid;
    if (geteuid() != 0 || (config->user == NULL && config->group == NULL))
        return true;
    if (user != NULL && config->group == NULL)
        account->gid = user->pw_gid;
    list_groups(account, user);
    return true;
}

void account_find_nobody(struct account *account, const gid_t *gid)
{
    enum { USUAL_ID = 65534 };
    const struct passwd *user = getpwnam("nobody");
    *account = (struct account){ .uid = user != NULL ? user->pw_uid : USUAL_ID,
                                 .gid = user != NULL ? user->pw_gid : USUAL_ID };
    if (gid != NULL)
        account->gid = *gid;
    list_groups(account, NULL);
}

void account_free(struct account *account)
{
    free(account->groups);
    account->groups = NULL;
}

bool account_within_reach(const struct account *account, struct buf *error)
{
    if (geteuid() == 0 || (account->uid == geteuid() && account->gid == getegid()))
        return true;
    buf_append_text(error, "only root can switch to another user or group: start godwit as root, "
                           "or unset user and group\n");
    return false;
}

/* An unprivileged master may have been given some too, to bind port 25. */
static bool keep_capabilities(uint32_t wanted)
{
    struct __user_cap_header_struct header = { .version = _LINUX_CAPABILITY_VERSION_3 };
    struct __user_cap_data_struct held[_LINUX_CAPABILITY_U32S_3] = { 0 };
    struct __user_cap_data_struct kept[_LINUX_CAPABILITY_U32S_3] = { 0 };
    if (syscall(SYS_capget, &header, held) != 0)
        return false;
    kept[0].permitted = kept[0].effective = held[0].permitted & wanted;
    return syscall(SYS_capset, &header, kept) == 0;
}

bool account_assume(const struct account *account)
{
    if (account->groups != NULL && setgroups(account->group_count, account->groups) != 0)
        return false;
    return setresgid(account->gid, account->gid, account->gid) == 0 &&
           setresuid(account->uid, account->uid, account->uid) == 0 &&
           (account->uid == 0 || keep_capabilities(0)) &&
           prctl(PR_SET_NO_NEW_PRIVS, 1L, 0L, 0L, 0L) == 0;
}

bool account_limit_root(void)
{
    return geteuid() != 0 || keep_capabilities(CAP_TO_MASK(CAP_DAC_OVERRIDE));
}
