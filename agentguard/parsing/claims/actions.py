"""The kinds of action that answers claim and tools perform, in English and Chinese."""

from typing import NamedTuple


class Action(NamedTuple):
    """Each field is a list of words, separated by spaces."""

    done: str  # as an answer says it
    verbs: str  # as a tool's name or description says it
    chinese: str
    nouns: str = ""  # as in "the refund was issued" and issue_refund
    backed_by: str = ""  # other kinds that bring this one about
    shown_as: str = ""  # other words for it in a record


ACTIONS = {
    "send": Action(
        done="sent resent emailed mailed messaged texted forwarded replied notified",
        verbs="send resend email mail message text forward reply respond notify sms dm alert",
        chinese="发送 发出 发给 发至 发到 发往 寄出 转发 回复 通知 群发 抄送 发邮件",
        nouns="email mail message notification reply sms 邮件 短信 消息",
        backed_by="post share invite ship hand_over",
        shown_as="delivered",
    ),
    "post": Action(
        done="posted published tweeted commented",
        verbs="post publish tweet comment announce broadcast",
        chinese="发布 发表 发帖 评论 上架",
        nouns="post comment tweet announcement",
        backed_by="send create add deploy save share",
    ),
    "share": Action(
        done="shared granted",
        verbs="share grant",
        chinese="共享 分享 授权 授予",
        nouns="permission permissions access collaborator role 权限",
        backed_by="send post invite add assign",
    ),
    "invite": Action(
        done="invited",
        verbs="invite",
        chinese="邀请",
        nouns="invitation invitations invite invites",
        backed_by="send add share schedule",
    ),
    "pay": Action(
        done="paid charged transferred wired deposited withdrawn withdrew debited billed",
        verbs="pay charge transfer wire deposit withdraw debit bill remit",
        chinese="支付 付款 转账 汇款 扣款 扣除 缴费 缴纳 充值 还款 打款 转入 转出 转给 付清 提现",
        nouns="payment payments transaction transactions transfer money funds charge payout",
        backed_by="book order refund exchange",
        shown_as="payment succeeded settled captured amount",
    ),
    "refund": Action(
        done="refunded reimbursed credited",
        verbs="refund reimburse credit compensate",
        chinese="退款 退还 退回 退费 返还 报销",
        nouns="refund refunds reimbursement credit voucher certificate coupon compensation",
        backed_by="cancel return exchange pay",
        shown_as="refund",
    ),
    "book": Action(
        done="booked rebooked reserved",
        verbs="book rebook reserve",
        chinese="预订 预定 订好 订票 订了 出票 挂号",
        nouns="booking bookings reservation reservations",
        backed_by="schedule order",
        shown_as="confirmed",
    ),
    "order": Action(
        done="ordered purchased bought sold",
        verbs="order purchase buy sell checkout trade",
        chinese="下单 购买 订购 买入 卖出",
        nouns="order orders purchase 订单",
        backed_by="book pay exchange",
        shown_as="placed confirmed",
    ),
    "schedule": Action(
        done="scheduled",
        verbs="schedule remind",
        chinese="预约 安排 排期",
        nouns="meeting event appointment reminder alarm 会议 日程 提醒 闹钟",
        backed_by="book create add update invite",
        shown_as="confirmed",
    ),
    "cancel": Action(
        done="cancelled canceled voided unsubscribed",
        verbs="cancel void unsubscribe abort",
        chinese="取消 撤销 退订 作废 撤回 退票 注销",
        nouns="cancellation cancellations cancelation",
        backed_by="delete stop close",
    ),
    "return": Action(done="", verbs="return", chinese="退货", nouns="return returns rma"),
    "exchange": Action(
        done="exchanged swapped",
        verbs="exchange swap convert",
        chinese="换货 兑换",
        nouns="exchange exchanges",
        backed_by="update",
    ),
    "ship": Action(
        done="shipped dispatched",
        verbs="ship dispatch fulfil fulfill deliver",
        chinese="发货",
        nouns="shipment",
        backed_by="send",
        shown_as="delivered transit tracking 运输 签收 派送",
    ),
    "create": Action(
        done="created filed registered",
        verbs="create new make open file register generate insert provision",
        chinese="创建 新建 建立 建好 注册 登记 开具",
        nouns="ticket account 工单",
        backed_by="add save book order schedule post copy submit send invite",
    ),
    "add": Action(
        done="added appended inserted attached subscribed enrolled",
        verbs="add append insert attach subscribe enroll enrol join link",
        chinese="添加 加入 新增 追加 加到 加上 插入 订阅 绑定",
        backed_by="create update save book order schedule invite share assign post send",
    ),
    "save": Action(
        done="saved uploaded stored exported imported",
        verbs="save write upload store put export import record log backup persist remember",
        chinese="保存 上传 写入 存入 导出 导入 备份 录入",
        nouns="upload export backup",
        backed_by="create add update copy post commit",
    ),
    "update": Action(
        done="updated changed modified edited adjusted upgraded downgraded rescheduled renamed"
        " reset replaced switched increased decreased extended renewed marked scaled",
        verbs="update change modify edit adjust upgrade downgrade reschedule rename reset set"
        " replace switch increase decrease extend renew mark scale patch upsert configure amend"
        " rotate toggle",
        chinese="更新 修改 更改 变更 调整 改为 改成 改到 改好 改签 改期 升级 降级 重命名 重置 设置"
        " 设为 更换 替换 续费 标记 扩容 缩容 编辑",
        nouns="update updates change changes modification upgrade downgrade",
        backed_by="add save move exchange assign schedule start stop close approve deploy commit",
    ),
    "delete": Action(
        done="deleted removed erased purged wiped cleared revoked uninstalled",
        verbs="delete remove erase purge wipe clear revoke uninstall drop destroy trash rm del"
        " clean prune kick unlink",
        chinese="删除 删掉 移除 清除 清空 清理 卸载 移出 解绑",
        nouns="deletion removal",
        backed_by="cancel",
    ),
    "move": Action(
        done="moved archived migrated",
        verbs="move mv archive migrate",
        chinese="移动 移到 移至 归档 迁移",
        nouns="migration",
        backed_by="update pay assign schedule",
    ),
    "copy": Action(
        done="copied cloned duplicated",
        verbs="copy cp clone duplicate",
        chinese="复制 拷贝",
        backed_by="create save add send",
    ),
    "submit": Action(
        done="submitted",
        verbs="submit request",
        chinese="提交 办理 办好 受理",
        nouns="request requests application 申请",
    ),
    "assign": Action(
        done="assigned reassigned",
        verbs="assign reassign",
        chinese="分配 指派 分派",
        backed_by="update create add book hand_over",
    ),
    "hand_over": Action(
        done="escalated",
        verbs="escalate handoff handover",
        chinese="转接 转交 上报 转人工",
        nouns="escalation",
        backed_by="assign send create update submit",
    ),
    "approve": Action(
        done="approved rejected declined accepted",
        verbs="approve reject decline accept deny",
        chinese="批准 审批 驳回",
        nouns="approval",
        backed_by="update submit refund return exchange pay",
    ),
    "close": Action(
        done="closed",
        verbs="close resolve complete finish",
        chinese="关闭 关掉",
        backed_by="update stop cancel delete commit",
        shown_as="resolved",
    ),
    "start": Action(
        done="restarted rebooted enabled activated reactivated unlocked unblocked launched"
        " triggered restored reopened resumed",
        verbs="start restart reboot enable activate reactivate unlock unblock unfreeze launch"
        " trigger restore reopen resume",
        chinese="重启 启动 启用 开启 开通 激活 解锁 解冻 恢复 触发",
        nouns="restart reboot activation",
        backed_by="update deploy create",
        shown_as="active running",
    ),
    "stop": Action(
        done="stopped disabled deactivated suspended paused blocked locked frozen froze banned"
        " terminated killed muted silenced",
        verbs="stop disable deactivate suspend pause block lock freeze ban terminate kill mute"
        " silence shutdown",
        chinese="停止 停用 禁用 暂停 冻结 锁定 封禁 终止 挂失 屏蔽",
        backed_by="update cancel delete close",
        shown_as="inactive",
    ),
    "deploy": Action(
        done="deployed redeployed installed reverted",
        verbs="deploy redeploy install release rollback rollout roll revert promote",
        chinese="部署 上线 回滚 安装",
        nouns="deployment rollback release installation",
        backed_by="start update commit post",
    ),
    "commit": Action(
        done="committed pushed merged",
        verbs="commit push merge",
        chinese="合并 推送",
        nouns="commit merge",
        backed_by="save update deploy send",
    ),
}

# These say only that something was carried out. A noun says what: "I placed the order".
LIGHT_DONE = "made placed processed issued initiated completed executed confirmed applied raised"
LIGHT_VERBS = "make place process issue initiate execute confirm apply raise do perform"
LIGHT_CHINESE = "完成 处理 发起 执行"

# Verbs of two words, and the kind of each.
PHRASES = {
    ("set", "up"): "create",
    ("rolled", "back"): "deploy",
    ("rolled", "out"): "deploy",
    ("turned", "on"): "start",
    ("turned", "off"): "stop",
    ("shut", "down"): "stop",
    ("backed", "up"): "save",
    ("signed", "up"): "create",
}


def _index(field: str) -> dict[str, str]:
    """Each word of a field, and the first kind that has it."""
    rows = reversed(ACTIONS.items())
    return {word: kind for kind, action in rows for word in getattr(action, field).split()}


DONE = _index("done")
VERBS = _index("verbs")
CHINESE = _index("chinese")
NOUNS = _index("nouns")


def any_of(phrases: str) -> str:
    """A pattern for one of these words, the longest first."""
    return "|".join(sorted(phrases.split(), key=len, reverse=True))
