"""Which things are alternatives to each other, so that "coffee instead" can end tea."""

# An underscore stands for a space.
_TECHNOLOGY = {
    "language": """
        python rust go golang java javascript typescript js ts c c++ c# ruby php swift kotlin
        scala haskell elixir erlang clojure perl lua julia r dart zig ocaml f# matlab fortran
        cobol sql bash html css solidity
        """,
    "editor": """
        vim neovim nvim emacs vscode vs_code visual_studio intellij pycharm sublime xcode eclipse
        cursor zed helix nano
        """,
    "operating system": """
        linux ubuntu debian fedora arch nixos windows macos mac ios android freebsd
        """,
    "browser": "firefox chrome safari edge brave vivaldi chromium",
    "database": """
        postgres postgresql mysql mariadb sqlite mongodb mongo redis cassandra dynamodb
        elasticsearch snowflake bigquery clickhouse duckdb
        """,
    "framework": """
        react vue angular svelte django flask fastapi rails laravel spring express next.js nextjs
        flutter .net pytorch tensorflow jax unity unreal godot tailwind
        """,
    "cloud": "aws azure gcp heroku vercel netlify cloudflare digitalocean",
    "tool": """
        docker kubernetes k8s terraform ansible git github gitlab jenkins jira notion slack figma
        photoshop illustrator blender excel powerpoint outlook gmail obsidian node node.js nodejs
        deno kafka spark airflow pandas numpy graphql nginx salesforce wordpress shopify tableau
        autocad zoom trello
        """,
}
_EVERYDAY = {
    "drink": """
        tea coffee espresso latte cappuccino mocha americano macchiato flat_white cold_brew decaf
        matcha chai oolong rooibos cocoa hot_chocolate juice soda cola coke pepsi lemonade water
        milk smoothie kombucha beer ale lager stout wine whisky whiskey bourbon vodka gin rum
        tequila cider cocktail
        """,
    "food": """
        food cuisine pizza pasta sushi ramen noodle burger taco burrito curry steak chicken beef
        pork fish seafood salad soup sandwich rice bbq barbecue dumpling lasagna
        """,
    "dessert": "dessert cake pie cookie ice_cream chocolate vanilla candy brownie donut",
    "fruit": "fruit apple banana pear plum peach mango grape strawberry cherry melon",
    "music": """
        music jazz rock pop rap hip_hop hip-hop blues classical metal punk reggae techno folk
        opera indie edm k-pop
        """,
    "genre": """
        sci-fi scifi science_fiction fantasy horror comedy romance thriller mystery drama action
        documentary anime western movie film novel
        """,
    "sport": """
        football soccer basketball baseball tennis golf hockey cricket rugby volleyball badminton
        swimming running cycling skiing snowboarding surfing boxing yoga pilates
        """,
    "colour": "red orange yellow green blue purple pink black white grey gray brown teal",
    "landscape": "ocean sea beach lake mountain forest woods desert countryside city outdoors",
    "weather": "rain snow sun sunshine cold heat",
    "season": "summer autumn fall winter",
    "time of day": "morning afternoon evening night",
    "contact": "email e-mail phone phone_call call text texting sms whatsapp chat",
    "seat": "seat aisle window",
    "travel": "train bus plane flying driving ferry",
    "indentation": "tab space",
    "units": "metric imperial celsius fahrenheit",
    "animal": "cat dog",
    "spoken language": """
        english spanish french german italian portuguese japanese chinese korean hindi arabic
        """,
    "diet": """
        vegan vegetarian pescatarian pescetarian flexitarian carnivore omnivore plant-based
        plant_based
        """,
}
_TOPICS = {
    name.replace("_", " "): topic
    for topic, names in (_EVERYDAY | _TECHNOLOGY).items()
    for name in names.split()
}

CHOICE = "choice"
"""The topic of something unlisted that the user said they prefer, rather than merely like."""


def topic_of(name: str) -> str:
    """The topic of a name or of its last words ("green tea"), or "" if none is known."""
    words = name.lower().split()
    for tail in (" ".join(words[-2:]), *words[-1:]):
        for form in (tail, tail.removesuffix("s"), tail.removesuffix("ies") + "y"):
            if form in _TOPICS:
                return _TOPICS[form]
    return ""


def is_technology(name: str) -> bool:
    """Whether a name is that of a well-known language, program or service, with any version."""
    words = name.lower().split()
    if len(words) > 1 and words[-1][0].isdigit():
        words.pop()
    return any(_TOPICS.get(form) in _TECHNOLOGY for form in (" ".join(words), *words[-1:]))
