"""What an action is done to: things out in the world, and the text of the answer itself."""

from agentguard.parsing.claims.actions import any_of
from agentguard.values.patterns import LazyPattern

TOPICS = {
    "message": "email mail message inbox sms 邮件 短信 消息",
    "calendar": "calendar event meeting appointment reminder 日历 日程 会议 提醒",
    "file": "file folder directory document doc drive spreadsheet 文件 目录 文档 网盘",
    "booking": "reservation booking flight hotel restaurant seat 预订 航班 机票 酒店 餐厅 座位",
    "order": "order cart purchase 订单 购物车",
    "money": "payment transaction invoice card 付款 交易 账单 发票 银行卡",
    "subscription": "subscription membership 订阅 会员 套餐",
    "password": "password passcode 密码",
    "person": "account profile user contact customer lead member address phone"
    " 账户 账号 用户 联系人 客户 成员 地址 手机号",
    "ticket": "ticket issue task incident 工单 任务",
    "channel": "channel workspace group 频道 群组",
    "code": "branch repository repo commit 分支 仓库",
    "system": "server service database cluster pod instance config configuration setting record"
    " 服务 数据库 集群 实例 配置 记录 系统",
}
_TOPIC_OF = {word: topic for topic, nouns in TOPICS.items() for word in nouns.split()}
_WORD = LazyPattern("[a-z]+|" + any_of(" ".join(w for w in _TOPIC_OF if not w.isascii())))

# Kinds of action that a model can also perform on the text that it is writing.
EDITS = frozenset({"create", "add", "update", "delete", "move", "copy", "exchange", "share"})


def topics_in(text: str) -> frozenset[str]:
    """``text`` is in lower case."""
    found = (
        _TOPIC_OF.get(word) or _TOPIC_OF.get(word.removesuffix("s")) for word in _WORD.findall(text)
    )
    return frozenset(topic for topic in found if topic)
