"""Words that say what kind of work a prompt asks for. All are lower case.

A cue is a whole word, a stem (ending in `*`, and at least `STEM` letters long) or, in a script
that does not put spaces around its words, any run of characters.
"""

from dataclasses import dataclass
from functools import cache
from typing import Literal

Topic = Literal["reasoning", "engineering", "technical", "analysis", "quantity", "writing"]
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
        design designing function functions script scripts program query queries database* cache
        caching api apis server* backend frontend protocol* latency thread threads queue array*
        linked graph tree trie heap stack binary sort sorting bug bugs compile* runtime exception
        pointer* null java rust ruby swift bash shell php html css react docker git linux
        encrypt* hash hashing kernel index indexes async limiter endpoint* migrat* optimi* complexity
        matrix matrices vector* prime proof solve integrate differentiate infinite infinity finite
        sqrt root triangle* geometr* quantum relativity entropy thermodynam* molecul* neural
        regression variance hypothes* theory puzzle logic logical liar knave* strategy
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
    "writing": """
        write rewrite draft compose summari* essay poem story article explain describe outline
        brainstorm paraphras* proofread generate
    """,
}

# Chinese, Japanese, Korean, Arabic, Hindi and Vietnamese.
UNSPACED: dict[Topic, tuple[str, ...]] = {
    "reasoning": tuple(
        "证明 證明 証明 求证 定理 推导 導出 方程 积分 積分 微分 概率 確率 素数 质数 无理数 無理数 "
        "猜想 증명 방정식 أثبت اثبت برهن सिद्ध".split()
    )
    + ("chứng minh",),
    "engineering": tuple(
        "设计 設計 架构 架構 算法 分布式 分散 实现 実装 代码 函数 関数 调试 重构 死锁 アルゴリズム "
        "アーキテクチャ デバッグ 설계 알고리즘 구현 صمم خوارزمية".split()
    ),
}

# A short message with one of these is about the speaker's own affairs, or asks for one fact.
EVERYDAY = frozenset(
    """
    i i'm im i'd i've i'll my me mine our you your you're please what what's whats when when's
    where where's who who's much many long card account order
    """.split()
)

# A message made only of these needs no thought, whatever its language.
PLEASANTRIES = frozenset(
    """
    hi hello hey thanks thank you ok okay yes yeah yep no nope sure bye goodbye good morning
    afternoon evening night great cool please help there hallo danke ja nein guten tag morgen
    bonjour salut merci oui non hola gracias sí adiós buenos días ciao grazie buongiorno olá
    obrigado obrigada sim não привет спасибо да нет здравствуйте 你好 您好 谢谢 再见 こんにちは
    ありがとう ありがとうございます はい いいえ 안녕하세요 감사합니다
    """.split()
)

# Common in English, and not also common words of its neighbours (as "a", "in", "me" and "no" are).
ENGLISH = frozenset(
    """
    the my you your what what's whats how when where who why which this that it it's is are can
    could would should does did have has to of for with and not please i'm i'd i've need want
    tell get from about be there at up if
    """.split()
)


@dataclass(frozen=True, slots=True)
class Index:
    """The cues, arranged so that a prompt's words can be looked up all at once."""

    words: dict[str, Topic]
    stems: dict[str, list[tuple[str, Topic]]]


@cache
def index() -> Index:
    """Whole words by themselves, and stems by their first `STEM` letters."""
    found = Index({}, {})
    for topic, cues in _WORDS.items():
        for cue in cues.split():
            if cue.endswith("*") and len(cue) > STEM:
                found.stems.setdefault(cue[:STEM], []).append((cue[:-1], topic))
            else:
                found.words.setdefault(cue, topic)
    return found
