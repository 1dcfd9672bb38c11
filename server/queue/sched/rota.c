#include "server/queue/sched/rota.h"

void rota_add(struct rota *rota, struct rota_group *group, struct rota_member *member, bool first)
{
    if (TAILQ_EMPTY(&rota->groups))
        TAILQ_INIT(&rota->groups);
    if (TAILQ_EMPTY(&group->members)) {
        TAILQ_INIT(&group->members);
        TAILQ_INSERT_TAIL(&rota->groups, group, link);
    }
    member->group = group;
    if (!first) {
        TAILQ_INSERT_TAIL(&group->members, member, link);
        return;
    }
    TAILQ_INSERT_HEAD(&group->members, member, link);
    TAILQ_REMOVE(&rota->groups, group, link);
    TAILQ_INSERT_HEAD(&rota->groups, group, link);
}

void rota_remove(struct rota *rota, struct rota_member *member)
{
    struct rota_group *group = member->group;
    member->group = NULL;
    TAILQ_REMOVE(&group->members, member, link);
    if (TAILQ_EMPTY(&group->members))
        TAILQ_REMOVE(&rota->groups, group, link);
}

void rota_pass_group(struct rota *rota, struct rota_group *group)
{
    TAILQ_REMOVE(&rota->groups, group, link);
    TAILQ_INSERT_TAIL(&rota->groups, group, link);
}

void rota_pass(struct rota *rota, struct rota_member *member)
{
    TAILQ_REMOVE(&member->group->members, member, link);
    TAILQ_INSERT_TAIL(&member->group->members, member, link);
    rota_pass_group(rota, member->group);
}

static struct rota_member *first_of(const struct rota_group *group)
{
    return group != NULL ? TAILQ_FIRST(&group->members) : NULL;
}

struct rota_member *rota_first(const struct rota *rota)
{
    return first_of(TAILQ_FIRST(&rota->groups));
}

struct rota_member *rota_next_group(const struct rota_member *member)
{
    return first_of(TAILQ_NEXT(member->group, link));
}

struct rota_member *rota_next(const struct rota_member *member)
{
    return TAILQ_NEXT(member, link) != NULL ? TAILQ_NEXT(member, link) : rota_next_group(member);
}
