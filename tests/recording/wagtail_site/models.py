from django.core.paginator import Paginator
from django.db import models
from django.utils import timezone
from modelcluster.contrib.taggit import ClusterTaggableManager
from modelcluster.fields import ParentalKey
from taggit.models import TaggedItemBase
from wagtail.contrib.forms.models import AbstractForm, AbstractFormField
from wagtail.fields import RichTextField
from wagtail.models import DraftStateMixin, Page, RevisionMixin, Site
from wagtail.snippets.models import register_snippet


def picture():
    return models.ForeignKey("wagtailimages.Image", models.SET_NULL, null=True, blank=True, related_name="+")


@register_snippet
class Author(models.Model):
    name = models.CharField(max_length=100)
    portrait = picture()


@register_snippet
class Footer(models.Model):
    text = models.CharField(max_length=200)


@register_snippet
class Notice(DraftStateMixin, RevisionMixin, models.Model):
    text = models.CharField(max_length=200)
    expires = models.DateTimeField(db_index=True)


class Layout:
    def get_context(self, request):
        home = Site.find_for_request(request).root_page.localized
        return super().get_context(request) | {
            "menu": home.get_children().live().in_menu(),
            "crumbs": self.get_ancestors().filter(depth__gt=1),
            "translations": self.get_translations().live(),
            "notices": Notice.objects.filter(live=True, expires__gt=timezone.now()).order_by("id"),
            "footer": Footer.objects.first,
        }


class HomePage(Layout, Page):
    template = "home.html"
    intro = RichTextField(blank=True)

    def latest(self):
        articles = Article.objects.filter(locale=self.locale_id).live().public()
        return articles.order_by("-first_published_at")[:3]


class Section(Layout, Page):
    template = "section.html"

    def get_context(self, request):
        articles = Article.objects.child_of(self).live().public().order_by("-first_published_at")
        if tag := request.GET.get("tag"):
            articles = articles.filter(tags__slug=tag)
        listed = Paginator(articles, 5).get_page(request.GET.get("page"))
        return super().get_context(request) | {"articles": listed}


class ArticleTag(TaggedItemBase):
    content_object = ParentalKey("Article", related_name="tagged_items")


class Article(Layout, Page):
    template = "article.html"
    body = RichTextField(blank=True)
    author = models.ForeignKey(Author, models.SET_NULL, null=True, blank=True)
    photo = picture()
    tags = ClusterTaggableManager(through=ArticleTag, blank=True)
    content_panels = (*Page.content_panels, "body", "author", "photo", "tags")


class Plain(Layout, Page):
    template = "plain.html"
    body = RichTextField(blank=True)


class Question(AbstractFormField):
    page = ParentalKey("Survey", related_name="form_fields")


class Survey(Layout, AbstractForm):
    template = landing_page_template = "survey.html"
