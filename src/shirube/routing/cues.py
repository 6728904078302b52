"""Words that say what kind of work a prompt asks for. All are lower case.

A cue is a whole word, a stem (ending in `*`, and at least `STEM` letters long) or, in a script
that does not put spaces around its words, any run of characters.
"""

from dataclasses import dataclass
from functools import cache
from typing import Literal

Topic = Literal[
    "reasoning", "engineering", "technical", "analysis", "quantity", "condition", "writing"
]
STEM = 5

_WORDS: dict[Topic, str] = {
    "reasoning": """
        prove proving proofs disprove theorem* lemma corollary conjectur* axiom* derive
        derivation derivative* integral integrals antideriv* eigen* polynom* irrational primes
        infinitely induction isomorph* homomorph* topolog* manifold abelian asymptot* converges
        diverges convergen* undecid* decidab* countable uncountable bijecti* injective surjective
        modulo divisib* factorial factori* permutation* combinator* equation* inequalit*
        probabilit* bayes* paradox* syllogis* deduce counterexam* logarithm* quadratic calculus
        integer* hypotenuse determinant subgroup* riemann fermat gödel godel goldbach collatz np
        sudoku checkmate equilibri* optimal
        beweis* herleit* gleichung* primzahl* wahrscheinlichkeit* ableitung
        démontr* demontr* prouve* théorème* équation* dérivée intégrale
        demuestr* demostra* demonstre teorema* ecuación ecuacion* derivada primos probabilidad*
        dimostr* equazion* equação bewijs stelling udowodni* twierdzen* bevisa kanıtla* ispatla*
        докаж* доказа* теорем* уравнен* интеграл* вероятност* доведи* buktikan thibitisha
    """,
    "engineering": """
        design designing redesign
        architect* microserv* distributed scalab* shard* consensus raft paxos idempoten*
        concurren* deadlock* mutex* semaphore thread-safe lock-free algorithm* refactor* debug*
        implement* compiler* parser* recursi* regex* schema* kubernetes terraform segfault*
        traceback stacktrace tradeoff* trade-off* throughput multi-tenant multi-region failover
        fault-toleran* crdt* sql postgres* mysql nosql mongodb redis kafka graphql grpc oauth
        javascript typescript golang haskell kotlin python c++ c# asyncio pytorch numpy
        quicksort mergesort b-tree hashmap lru dijkstra monolith* cryptograph* backpropag*
        architektur* entwirf entwerfe* algorithmus conçois concevoir concevez implément*
        algorithme* diseña diseñar arquitectura algoritm* depura progetta* architettura projete
        arquitetura ontwerp zaprojektuj zaimplementuj спроектир* архитектур* алгоритм* реализуй*
    """,
    "technical": """
        code coding crash crashes race scale scaling outage engine parallel memory crud
        function functions script scripts program query queries database* cache
        caching api apis server* backend frontend protocol* latency thread threads queue array*
        linked graph tree trie heap stack binary sort sorting bug bugs compile* runtime exception
        pointer* null java rust ruby swift bash shell php html css react docker git linux
        encrypt* hash hashing kernel index indexes async limiter endpoint* migrat* optimi*
        complexity matrix matrices vector* prime proof solve integrate differentiate
        infinite infinity finite
        sqrt root triangle* geometr* quantum relativity entropy thermodynam* molecul* neural
        regression variance hypothes* theory puzzle riddle logic logical liar knave* strategy
        digits dice vertices polygon* sequence
        funktion fonction función funzione função функци* löse résous resuelve risolvi resolva
        реши решите
    """,
    "analysis": """
        analy* compare comparison contrast evaluat* assess* critiq* justify argue argument*
        implication* consequenc* infer imply implies versus pros ethic* moral* philosoph*
        constitution* statut* liabilit* liable plaintiff defendant jurisdiction diagnos*
        prognos* mechanism* causal* rigorous* step-by-step
        vergleich* analiza* analizza* analis* compara* confronta сравни* проанализ*
    """,
    "quantity": """
        calculat* compute average ratio percent percentage fraction twice thrice half third
        quarter double triple total remaining remainder per each sum times
    """,
    "condition": """
        if unless except not neither nor only but although however whether than least assum*
        suppose
    """,
    "writing": """
        write rewrite draft compose summari* essay poem story article explain describe outline
        brainstorm paraphras* proofread* generate rephrase revise reformulate proposal pretend
        imagine persona
    """,
}

# Chinese, Japanese, Korean, Arabic and Hindi.
_UNSPACED: dict[Topic, str] = {
    "reasoning": """
        证明 證明 証明 求证 定理 推导 導出 方程 积分 積分 微分 概率 確率 素数 质数 无理数 無理数
        猜想 증명 방정식 أثبت اثبت برهن सिद्ध
    """,
    "engineering": """
        设计 設計 架构 架構 算法 分布式 分散 实现 実装 代码 函数 関数 调试 重构 死锁
        アルゴリズム アーキテクチャ デバッグ 설계 알고리즘 구현 صمم خوارزمية
    """,
}


def _set_of(words: str) -> frozenset[str]:
    return frozenset(words.split())


# A short message with one of these is about the speaker's own affairs.
PERSONAL = _set_of("i i'm im i'd i've i'll my mine card account order booking")

# A very short one with one of these asks for a fact or a favour.
ASKING = _set_of(
    "what what's whats when when's where where's who who's much long you your me please"
)

# A message made only of these needs no thought, whatever its language.
PLEASANTRIES = _set_of("""
    hi hello hey thanks thank you ok okay yes yeah yep no nope sure bye goodbye good morning
    afternoon evening night great cool please help there hallo danke ja nein guten tag morgen
    bonjour salut merci oui non hola gracias sí adiós buenos días ciao grazie buongiorno olá
    obrigado obrigada sim não привет спасибо да нет здравствуйте 你好 您好 谢谢 再见 こんにちは
    ありがとう ありがとうございます はい いいえ 안녕하세요 감사합니다
""")

# Common in English, and not also common words of its neighbours (as "a", "in", "me" and "no" are).
ENGLISH = _set_of("""
    the my you your what what's whats how when where who why which this that it it's is are can
    could would should does did have has to of for with and not please i'm i'd i've need want
    tell get from about be there at up if
""")

# Pleasantries with one of these end a subject, unless one of the next asks to go on.
CLOSING = _set_of("""
    thanks thank bye goodbye night danke merci gracias adiós grazie obrigado obrigada спасибо
    谢谢 再见 ありがとう ありがとうございます 감사합니다
""")
ASSENT = _set_of("yes yeah yep sure please help ja oui sí sim да はい")

# A sentence that opens with one of these, or has one of the next, leans on what came before.
CONTINUING = _set_of("yes yeah yep sure no nope ok okay and but so then now also or actually wait")
REFERRING = _set_of("""
    it it's its that that's this these those they them their one ones above previous earlier same
    again instead more further rest next first second third last other another else continue
    proceed ahead why understand follow mean meant wrong mistake sure example elaborate
    shorter longer simpler faster said confused
""")

# Words that name no subject.
GENERAL = (
    PLEASANTRIES
    | ENGLISH
    | REFERRING
    | _set_of("""
        been being were will some than then they them also just like only very into over make
        know here don't can't didn't doesn't isn't won't you're i'll let's give show much many
    """)
)


@dataclass(frozen=True, slots=True)
class Index:
    """The cues, arranged so that a prompt's words can be looked up all at once."""

    words: dict[str, Topic]
    stems: dict[str, list[tuple[str, Topic]]]
    runs: dict[str, Topic]


@cache
def index() -> Index:
    """Whole words by themselves, and stems by their first `STEM` letters."""
    found = Index({}, {}, {run: topic for topic in _UNSPACED for run in _UNSPACED[topic].split()})
    for topic, cues in _WORDS.items():
        for cue in cues.split():
            if cue.endswith("*") and len(cue) > STEM:
                found.stems.setdefault(cue[:STEM], []).append((cue[:-1], topic))
            else:
                found.words.setdefault(cue, topic)
    return found
