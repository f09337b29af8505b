import os
from typing import Annotated

from fastapi import Cookie, Depends, FastAPI
from sqlalchemy.ext.asyncio import AsyncSession, create_async_engine
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column

app = FastAPI()
engine = create_async_engine(os.environ["DATABASE_URL"])


class Base(DeclarativeBase):
    pass


class Post(Base):
    __tablename__ = "posts"
    slug: Mapped[str] = mapped_column(primary_key=True)
    title: Mapped[str]


async def database():
    async with AsyncSession(engine) as db:
        yield db


@app.get("/")
@app.get("/blog/{slug}")
async def post(
    db: Annotated[AsyncSession, Depends(database)],
    slug: str = "hello",
    session: Annotated[str, Cookie()] = "",
):
    return {"title": (await db.get(Post, slug)).title, "visitor": session}
