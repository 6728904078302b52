"""The word lists of the rules extractor. Nouns are singular; an underscore stands for a space."""


def _words(text: str) -> frozenset[str]:
    return frozenset(word.replace("_", " ") for word in text.split())


# Words between a subject and its verb that change nothing.
ADVERBS = _words("""
    really just actually also currently still now mostly mainly primarily usually always often
    sometimes totally absolutely definitely honestly truly simply basically literally personally
    generally typically normally finally recently already even only quite very so too pretty kinda
    sorta much rather especially particularly certainly sure both all completely seriously
    genuinely secretly strongly greatly thoroughly proudly happily officially presently regularly
    occasionally frequently exclusively strictly lately super freaking fucking obviously
    originally newly then myself first ever do does
    """)

# After these, a verb says what may be and not what is.
MODALS = _words("""
    will would could should might may must can shall gonna wanna gotta almost nearly
    """)

# Words that may come before the first real word of a clause.
OPENERS = _words("""
    hi hey hello hiya howdy yo oh ah well so ok okay yes yeah yep yup no nope nah lol haha hmm um
    uh wow cool nice great thanks sorry btw fwiw anyway also and but plus ugh omg please
    """)

# Words before a noun that are no part of its name.
DETERMINERS = _words("""
    a an the some my our any many several few couple lots lot of tons ton bunch plenty all most
    both one two three four five six seven eight nine ten eleven twelve twenty dozen another own
    new brand good great nice little cute lovely beautiful wonderful awesome amazing adorable
    kinds kind types type sorts sort really very pretty mostly mainly only just about almost me
    myself ourselves anything everything more either
    """)

# Words that end a name.
STOPS = _words("""
    i we you u he she they it me us him her them my our your ur his their its this that these
    those there here who whom whose which what when where why how while whenever wherever whether
    because cause cuz since as so if unless though although but yet and or nor than then also too
    either neither in on at to for from with without by about over under into onto near around
    across through during after before until till between behind inside outside up down out off
    away back along alongside instead rather like am is are was were be been being have has had do
    does did will would can could should may might must not never no a an the some any all every
    each both such much more most very really quite just only even still again ever always often
    sometimes usually mostly especially now nowadays today tonight tomorrow yesterday lately
    recently currently anymore already soon ago last next daily weekly everyday once twice forever
    nonstop together alone myself ourselves everywhere anywhere somewhere overseas abroad remotely
    full-time part-time right well best lol lmao haha hahaha hehe btw tbh imo tho please thanks
    anyway actually honestly personally unfortunately sadly named called using except plus via per
    whatever due exclusively regularly professionally atm rn yes yeah
    """)

# Heads of phrases that name nothing worth remembering.
VAGUE = _words("""
    thing things stuff one ones something anything everything nothing someone anyone everyone
    somebody others other lot lots bit way ways idea ideas question questions problem problems
    issue issues point answer reply response suggestion suggestions plan option approach sound
    sounds look fact time times day days week weeks month months year years hour hours minute
    moment while rest same kind type sort part side end chance feeling sense help advice yours
    mine theirs too reason case attitude thinking think know say admit hear ask believe see tell
    try get make take keep be have go do bother break disagree mention feel let give put new good
    great fine sure ok okay hard own deep
    """)

# What one lives in, moves to or works at without its being a place or an employer.
NOT_PLACES = _words("""
    house home apartment flat condo mansion trailer van car tent dorm room basement bedroom
    kitchen building cabin cottage bungalow studio townhouse loft box fear hope past present
    future moment world peace denial poverty pain sin luxury harmony reality shadow head bubble
    area place neighborhood neighbourhood middle front back left top bottom step stage phase level
    page section chapter seat table desk bed couch floor morning mornings afternoon afternoons
    evening evenings night nights noon midnight weekend weekends summer winter living money free
    fun pace speed scale person team teams pairs shifts silence general am pm sleep work job
    school college life dream family parents friends plan version branch folder
    """)

# Places that one can be said to work in.
WORKPLACES = _words("""
    hospital clinic pharmacy lab laboratory school college university library museum bank office
    factory plant mill mine warehouse store shop supermarket mall market restaurant cafe bakery
    bar pub diner kitchen hotel salon spa gym zoo aquarium farm ranch garage dealership studio
    theater theatre cinema casino church prison court airport station center centre shelter
    daycare nursery preschool firm company startup agency bookstore park army navy military
    marines force government
    """)

# What one joins as a member.
MEMBERSHIPS = _words("""
    gym church club group class course library choir league community server channel call meeting
    """)

# Employers known well enough to be told from places and projects.
COMPANIES = _words("""
    google microsoft amazon apple meta facebook netflix ibm intel nvidia oracle adobe uber airbnb
    stripe spotify tesla openai anthropic nasa walmart target costco starbucks mcdonalds samsung
    sony siemens bosch boeing airbus deloitte accenture kpmg pwc mckinsey barclays hsbc jpmorgan
    ikea tesco aldi lidl fedex disney nike pfizer cisco dell
    """)

# Words that mark a place of study.
SCHOOLS = _words("""
    university college school academy institute polytechnic uni conservatory seminary state tech
    harvard yale princeton stanford oxford cambridge mit ucla usc nyu berkeley caltech cornell
    columbia duke eth lse ucl cmu
    """)

# Animals kept as pets, and their breeds.
PETS = _words("""
    pet dog doggy doggie doggo puppy pup pooch mutt cat kitty kitten bird parrot parakeet budgie
    cockatiel cockatoo canary macaw finch fish goldfish betta koi guppy hamster gerbil guinea_pig
    rabbit bunny rat ferret chinchilla hedgehog turtle tortoise lizard gecko iguana chameleon
    bearded_dragon snake boa frog axolotl tarantula horse pony donkey goat pig cow sheep llama
    alpaca chicken hen duck monkey lab labrador retriever poodle beagle bulldog pitbull pit_bull
    terrier spaniel shepherd collie husky pug corgi dachshund chihuahua greyhound hound rottweiler
    doberman dalmatian boxer mastiff dane pomeranian yorkie maltese schnauzer shih_tzu shiba
    labradoodle goldendoodle whippet tabby siamese persian maine_coon calico ragdoll
    """)

# Relatives.
FAMILY = _words("""
    mother mom mum mommy mummy mama momma father dad daddy papa parent folks sister sis brother
    sibling twin triplet son daughter child children kid kiddo baby toddler newborn teenager wife
    husband hubby spouse fiance fiancee fiancé fiancée girlfriend boyfriend grandmother grandma
    granny nana grandfather grandpa granddad grandad grandparent grandson granddaughter grandchild
    grandchildren grandkid grandbaby aunt auntie uncle cousin niece nephew stepmother stepmom
    stepfather stepdad stepson stepdaughter stepsister stepbrother stepkid mother-in-law
    father-in-law sister-in-law brother-in-law son-in-law daughter-in-law in-law
    """)

# What one drives or rides.
VEHICLES = _words("""
    car truck pickup van minivan suv jeep sedan convertible hatchback coupe hybrid motorcycle
    motorbike bike bicycle scooter moped boat yacht sailboat kayak canoe camper rv tractor toyota
    honda ford chevy chevrolet nissan bmw mercedes benz audi volkswagen vw volvo subaru mazda
    hyundai kia tesla porsche ferrari lamborghini lexus dodge cadillac buick fiat jaguar prius
    civic corolla camry mustang corvette camaro harley ducati vespa
    """)

# Other things that people own.
BELONGINGS = _words("""
    house condo cabin cottage farm ranch mansion garden pool business shop bakery restaurant
    collection computer laptop pc desktop macbook imac thinkpad chromebook tablet ipad iphone
    smartphone pixel kindle xbox playstation ps4 ps5 nintendo console camera drone telescope tv
    television printer router guitar bass piano violin cello ukulele banjo drum saxophone trumpet
    flute synthesizer skateboard surfboard snowboard treadmill grill gun rifle smartwatch
    headphones fridge freezer oven microwave dishwasher blender air_fryer coffee_machine
    espresso_machine washing_machine sewing_machine
    """)

# Diets, with an underscore for a space or a hyphen.
DIETS = _words("""
    vegan vegetarian veggie pescatarian pescetarian flexitarian fruitarian keto ketogenic paleo
    atkins whole30 kosher halal gluten_free dairy_free lactose_free sugar_free grain_free
    plant_based low_carb low_fat low_sodium low_fodmap intermittent_fasting weight_watchers
    """)

# Occupations.
JOBS = _words("""
    nurse doctor physician surgeon dentist vet veterinarian pharmacist therapist psychologist
    paramedic teacher professor lecturer tutor librarian engineer developer dev programmer
    designer architect analyst scientist researcher manager director consultant accountant lawyer
    attorney paralegal judge banker cashier clerk receptionist secretary assistant waiter waitress
    server bartender barista chef cook baker butcher farmer mechanic electrician plumber carpenter
    welder driver pilot attendant officer cop firefighter soldier guard janitor writer author
    journalist editor photographer artist painter musician singer dancer actor actress coach
    trainer stylist hairdresser barber realtor salesman salesperson recruiter technician
    translator nanny intern founder cofounder co-founder ceo cto worker employee contractor
    freelancer administrator supervisor
    """)

# Given names that are not also common words, for text typed without capitals.
FIRST_NAMES = _words("""
    aaron abby adam adrian ahmed aisha alan albert alex alexander alexis ali alice alicia alison
    amanda amber amelia amir amy ana andrea andrew andy angela ann anna anne annie anthony antonio
    arjun arthur ashley ava barbara becky ben benjamin beth betty bob bobby brad brandon brenda
    brian brittany bruce caleb carl carla carlos carmen carol caroline catherine charles charlie
    charlotte chloe chris christina christine christopher cindy claire cody colin connor craig dan
    dana daniel danielle danny dave david debbie deborah dennis derek diana diane diego donald
    donna doug dylan ed eddie edward elena elizabeth ella ellen emily emma eric erica erin ethan
    eva evan fatima fiona fred gabriel gary george gina greg hannah hans harry hassan heather
    helen henry hiro holly ian isaac isabel isabella ivan jack jackie jacob jake james jamie jan
    jane janet jason jean jeff jen jenna jennifer jenny jeremy jerry jess jesse jessica jill jim
    jimmy joan joe joel john johnny jon jonathan jordan jorge jose joseph josh joshua juan judy
    julia julian julie justin karen kate katherine kathy katie kayla keith kelly ken kenji kevin
    kim kyle larry laura lauren leah lee leo liam lily linda lisa liz logan lucas lucy luis luke
    madison marco marcus margaret maria marie mario martha martin mary matt matthew max maya megan
    mei melissa mia michael michelle miguel mike mohamed mohammed molly monica muhammad nancy
    natalie natasha nathan neil nicholas nick nicole nina noah nora olga oliver olivia omar oscar
    owen pam patricia patrick paul paula pedro pete peter phil philip priya rachel rahul raj ralph
    ravi rebecca richard rick rita rob robert roger ron rosa roy ruth ryan sally sam samantha
    samuel sandra sara sarah scott sean sharon simon sofia sophia sophie stacy stephanie stephen
    steve steven susan tara taylor ted teresa thomas tiffany tim timothy tina todd tom tommy tony
    tracy travis tyler vanessa victor victoria vincent walter wei wendy william yuki zach zoe ada
    """)

# What people say they are, or ask to be called, that is not their name.
NOT_NAMES = _words("""
    ok okay fine good great sorry sure happy sad glad mad angry hungry sick ill well busy free
    ready done new old young late early home lost stuck single rich poor broke tall short fat thin
    big small shy lazy crazy stupid dumb smart cool cold hot alive awake afraid aware able unable
    safe wrong gay straight bi trans male female white black human deaf blind pregnant french
    dutch greek thai swiss czech welsh german american mexican korean african european latino
    latina hispanic arab muslim hindu catholic buddhist atheist mormon republican democrat liberal
    conservative urgent important later asap maybe online offline admin root monday tuesday
    wednesday thursday friday saturday sunday aries taurus gemini virgo libra scorpio capricorn
    aquarius pisces vip pro premium
    """)

# After "my dog" or "my car", these show that it was only the first half of a longer noun.
SECOND_HALVES = _words("""
    walker sitter food allergy allergies costume peeve peeves project soup recipe dinner sandwich
    salad tacos report partner results work coat class lessons teacher company trip shower steps
    skills science degree meeting card shorts hair race ticket
    """)
